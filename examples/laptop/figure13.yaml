# A moderate skew keeps both abilities.
# The small world needs 10% noise for what 1% does at the paper's scale.
name: Figure 13 (laptop)
runs:
  - name: skew
    kind: train
    preset: laptop
    corpus: {noise: 0.1}
    sweep: {corpus.zipf_alpha: [0.5, 1, 2]}
