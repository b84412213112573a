# What if the noise stops partway? The fork goes on from a checkpoint with a clean corpus.
name: fork (paper)
runs:
  - name: noisy
    kind: train
    preset: paper
    corpus: {noise: 0.01}
  - name: noise stops
    kind: train
    fork: {run: noisy, step: 4000}
    corpus: {noise: 0}
