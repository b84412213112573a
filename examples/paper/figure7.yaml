# Pythia over its training. `pythia_all` takes all 154 revisions in place of these 20.
name: Figure 7 (paper)
runs:
  - name: Pythia
    kind: pythia_eval
    revisions: pythia_log
    model: {hub: EleutherAI/pythia-70m}
    sweep:
      model.hub:
        - EleutherAI/pythia-70m
        - EleutherAI/pythia-160m
        - EleutherAI/pythia-410m
        - EleutherAI/pythia-1b
        - EleutherAI/pythia-1.4b
        - EleutherAI/pythia-2.8b
        - EleutherAI/pythia-6.9b
