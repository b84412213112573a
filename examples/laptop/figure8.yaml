# Post-training overwrites the strategy, in either direction.
# The noise is 10%, since with the paper's 1% this short run turns only halfway to memory.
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
