# A model is sure of trained entities and unsure of unknown ones, with noise or without.
# The small world needs 10% noise for what 1% does at the paper's scale.
name: Table 1 (laptop)
runs:
  - name: base
    kind: train
    preset: laptop
    sweep: {corpus.noise: [0, 0.1]}
  - name: confidence
    kind: checkpoint_eval
    model: {run: base}
    checkpoints: last
    analyses: [examples]
