# Attention moves from the value in the context to the name in the cue.
name: Figure 15 (paper)
runs:
  - name: noisy
    kind: train
    preset: paper
    corpus: {noise: 0.01}
  - name: attention
    kind: checkpoint_eval
    model: {run: noisy}
    analyses: [attention, examples]
