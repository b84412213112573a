# Frequent entities come to follow memory, while rare ones go on following the context.
# The noise is 10%, since with the paper's 1% this short run turns only halfway to memory.
name: Figure 5 (laptop)
runs:
  - name: Zipf
    kind: train
    preset: laptop
    corpus: {noise: 0.1, zipf_alpha: 1}
