# A model is sure of trained entities and unsure of unknown ones, with noise or without.
# The noise is 10%, since with the paper's 1% this short run turns only halfway to memory.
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
