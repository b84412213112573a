# More noise brings the turn to memory sooner.
name: Figure 12 (laptop)
runs:
  - name: noise
    kind: train
    preset: laptop
    sweep: {corpus.noise: [0.01, 0.05, 0.1]}
