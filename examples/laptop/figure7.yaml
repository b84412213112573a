# The smallest Pythia at the end of its training, and GPT-2 beside it. For Pythia's curve, which
# downloads 20 revisions, add: --set runs.Pythia-70m.revisions=pythia_log
name: Figure 7 (laptop)
runs:
  - name: Pythia-70m
    kind: pythia_eval
    model: {hub: EleutherAI/pythia-70m}
  - name: GPT-2
    kind: pythia_eval
    model: {hub: openai-community/gpt2}
