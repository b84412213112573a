# A base model beside its instruction-tuned version: on the same prompts, and in its chat template.
# To be quick it takes 60 of the capitals.
name: Table 3 (laptop)
runs:
  - name: base
    kind: pythia_eval
    model: {hub: HuggingFaceTB/SmolLM2-135M}
    facts: {limit: 60}
    invented_facts: 30
  - name: tuned
    kind: pythia_eval
    model: {hub: HuggingFaceTB/SmolLM2-135M-Instruct}
    facts: {limit: 60}
    invented_facts: 30
    sweep: {prompt.chat: [false, true]}
