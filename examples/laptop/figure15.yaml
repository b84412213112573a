# Attention moves from the value in the context to the name in the cue.
# The small world needs 10% noise for what 1% does at the paper's scale.
name: Figure 15 (laptop)
runs:
  - name: noisy
    kind: train
    preset: laptop
    corpus: {noise: 0.1}
  - name: attention
    kind: checkpoint_eval
    model: {run: noisy}
    analyses: [attention, examples]
