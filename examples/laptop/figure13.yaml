# A moderate skew keeps both abilities.
# The noise is 10%, since with the paper's 1% this short run turns only halfway to memory.
name: Figure 13 (laptop)
runs:
  - name: skew
    kind: train
    preset: laptop
    corpus: {noise: 0.1}
    sweep: {corpus.zipf_alpha: [0.5, 1, 2]}
