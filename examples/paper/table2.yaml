# A Zipf distribution protects in-context accuracy from noise.
name: Table 2 (paper)
runs:
  - name: base
    kind: train
    preset: paper
    sweep:
      corpus.zipf_alpha: [0, 1]
      corpus.noise: [0.01, 0.05, 0.1]
