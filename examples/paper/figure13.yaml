# A moderate skew keeps both abilities.
name: Figure 13 (paper)
runs:
  - name: skew
    kind: train
    preset: paper
    corpus: {noise: 0.01}
    sweep: {corpus.zipf_alpha: [0.5, 1, 2]}
