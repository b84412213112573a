# Does noise in the corpus move the weights further? It needs: pip install ./examples/plugin
name: weight drift
runs:
  - name: base
    kind: train
    preset: smoke
    training: {checkpoint_every: 10}
    sweep: {corpus.noise: [0, 0.2]}
  - name: drift
    kind: weight_drift
    model: {run: base}
