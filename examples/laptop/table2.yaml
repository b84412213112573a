# A Zipf distribution protects in-context accuracy from noise.
name: Table 2 (laptop)
runs:
  - name: base
    kind: train
    preset: laptop
    sweep:
      corpus.zipf_alpha: [0, 1]
      corpus.noise: [0.01, 0.05, 0.1]
