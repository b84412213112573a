# Post-training overwrites the strategy, in either direction.
name: Figure 8 (paper)
runs:
  - name: noisy
    kind: train
    preset: paper
    corpus: {noise: 0.01, zipf_alpha: 1}
  - name: clean
    kind: train
    preset: paper
    corpus: {zipf_alpha: 1}
  - name: noisy then clean
    kind: post_train
    model: {run: noisy}
  - name: clean then noisy
    kind: post_train
    model: {run: clean}
    sweep: {corpus.noise: [0.01, 0.05, 0.1, 0.2]}
