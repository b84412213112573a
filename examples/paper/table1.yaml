# A model is sure of trained entities and unsure of unknown ones, with noise or without.
name: Table 1 (paper)
runs:
  - name: base
    kind: train
    preset: paper
    sweep: {corpus.noise: [0, 0.01]}
  - name: confidence
    kind: checkpoint_eval
    model: {run: base}
    checkpoints: last
    analyses: [examples]
