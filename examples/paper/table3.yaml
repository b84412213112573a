# Base models beside their versions tuned on Tulu, on the same plain prompts.
name: Table 3 (paper)
runs:
  - name: Pythia-6.9B
    kind: pythia_eval
    model: {hub: EleutherAI/pythia-6.9b}
  - name: Pythia-6.9B, tuned
    kind: pythia_eval
    model: {hub: allenai/open-instruct-pythia-6.9b-tulu}
  - name: OLMo-7B
    kind: pythia_eval
    model: {hub: allenai/OLMo-7B-hf}
  - name: OLMo-7B, tuned
    kind: pythia_eval
    model: {hub: allenai/OLMo-7B-SFT-hf}
