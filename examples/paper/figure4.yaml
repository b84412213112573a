# Noise turns the preference from the context to memory, and costs in-context accuracy.
name: Figure 4 (paper)
runs:
  - name: noise
    kind: train
    preset: paper
    sweep: {corpus.noise: [0, 0.01, 0.05, 0.1]}
