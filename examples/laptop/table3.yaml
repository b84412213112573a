# A base model beside its instruction-tuned version: on the same prompts, and in its chat template.
name: Table 3 (laptop)
runs:
  - name: base
    kind: pythia_eval
    model: {hub: HuggingFaceTB/SmolLM2-135M}
  - name: tuned
    kind: pythia_eval
    model: {hub: HuggingFaceTB/SmolLM2-135M-Instruct}
    sweep: {prompt.chat: [false, true]}
