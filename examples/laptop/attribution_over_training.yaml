# A probe at each checkpoint, tested on the others and on conflicts, where the answer shows the source.
name: attribution over training (laptop)
runs:
  - name: Zipf
    kind: train
    preset: laptop
    corpus: {noise: 0.1, zipf_alpha: 1}
  - name: probes
    kind: probe
    model: {run: Zipf}
    checkpoints: [120, 240, 480, 720, 1200]
    probes: {splits: 1}
