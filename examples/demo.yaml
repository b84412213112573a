# The first paper's four findings, at a scale that two cores can run.
name: demo
runs:
  - name: SINGLE
    kind: train
    preset: laptop
    corpus: {variant: single}
  - name: REPEATED
    kind: train
    preset: laptop
  - name: REPEATED + noise
    kind: train
    preset: laptop
    corpus: {noise: 0.1}
  - name: REPEATED + noise + Zipf
    kind: train
    preset: laptop
    corpus: {noise: 0.1, zipf_alpha: 1}
