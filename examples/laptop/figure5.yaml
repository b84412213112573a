# Frequent entities come to follow memory, while rare ones go on following the context.
# The small world needs 10% noise for what 1% does at the paper's scale.
name: Figure 5 (laptop)
runs:
  - name: Zipf
    kind: train
    preset: laptop
    corpus: {noise: 0.1, zipf_alpha: 1}
