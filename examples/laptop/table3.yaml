# A base model beside its instruction-tuned version: on the same prompts, and in its chat template.
# To be quick it takes 60 of the capitals and 16 new tokens, where the paper has 64.
name: Table 3 (laptop)
runs:
  - name: base
    kind: pythia_eval
    model: {hub: HuggingFaceTB/SmolLM2-135M}
    facts: {limit: 60}
    invented_facts: 30
    prompt: {max_new_tokens: 16}
  - name: tuned
    kind: pythia_eval
    model: {hub: HuggingFaceTB/SmolLM2-135M-Instruct}
    facts: {limit: 60}
    invented_facts: 30
    prompt: {max_new_tokens: 16}
    sweep: {prompt.chat: [false, true]}
