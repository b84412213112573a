# Frequent entities come to follow memory, while rare ones go on following the context.
name: Figure 5 (paper)
runs:
  - name: Zipf
    kind: train
    preset: paper
    corpus: {noise: 0.01, zipf_alpha: 1}
