# Attention moves from the value in the context to the name in the cue.
# The noise is 10%, since with the paper's 1% this short run turns only halfway to memory.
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
