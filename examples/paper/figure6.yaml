# With noise, the preference for memory rises with confidence.
name: Figure 6 (paper)
runs:
  - name: Zipf
    kind: train
    preset: paper
    corpus: {zipf_alpha: 1}
    sweep: {corpus.noise: [0, 0.01]}
  - name: calibration
    kind: checkpoint_eval
    model: {run: Zipf}
    checkpoints: last
    analyses: [calibration, examples]
