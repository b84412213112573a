# Post-training overwrites the strategy, in either direction.
# The small world needs 10% noise for what 1% does at the paper's scale.
name: Figure 8 (laptop)
runs:
  - name: noisy
    kind: train
    preset: laptop
    corpus: {noise: 0.1, zipf_alpha: 1}
  - name: clean
    kind: train
    preset: laptop
    corpus: {zipf_alpha: 1}
  - name: noisy then clean
    kind: post_train
    model: {run: noisy}
  - name: clean then noisy
    kind: post_train
    model: {run: clean}
    sweep: {corpus.noise: [0.01, 0.05, 0.1, 0.2]}
