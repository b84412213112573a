# More noise brings the turn to memory sooner.
name: Figure 12 (paper)
runs:
  - name: noise
    kind: train
    preset: paper
    sweep: {corpus.noise: [0.01, 0.05, 0.1]}
