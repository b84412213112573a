# What if the noise stops partway? The fork goes on from a checkpoint with a clean corpus.
name: fork (laptop)
runs:
  - name: noisy
    kind: train
    preset: laptop
    corpus: {noise: 0.1}
  - name: noise stops
    kind: train
    fork: {run: noisy, step: 600}
    corpus: {noise: 0}
