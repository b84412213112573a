# With noise, the preference for memory rises with confidence.
# The noise is 10%, since with the paper's 1% this short run turns only halfway to memory.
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
