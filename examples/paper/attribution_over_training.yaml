# A probe at each checkpoint, tested on the others and on conflicts, where the answer shows the source.
name: attribution over training (paper)
runs:
  - name: Zipf
    kind: train
    preset: paper
    corpus: {noise: 0.01, zipf_alpha: 1}
  - name: probes
    kind: probe
    model: {run: Zipf}
    checkpoints: all
    probes: {splits: 1}
