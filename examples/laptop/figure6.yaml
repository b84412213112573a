# With noise, the preference for memory rises with confidence.
# The small world needs 10% noise for what 1% does at the paper's scale.
name: Figure 6 (laptop)
runs:
  - name: Zipf
    kind: train
    preset: laptop
    corpus: {zipf_alpha: 1}
    sweep: {corpus.noise: [0, 0.1]}
  - name: calibration
    kind: checkpoint_eval
    model: {run: Zipf}
    checkpoints: last
    analyses: [calibration, examples]
