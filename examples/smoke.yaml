# Seconds of work, to check an installation. Its numbers mean nothing.
name: smoke
runs:
  - name: base
    kind: train
    preset: smoke
    sweep: {corpus.noise: [0, 0.1]}
  - name: analysis
    kind: checkpoint_eval
    model: {run: base}
