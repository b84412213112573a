# A probe from the built-in capitals, then its verdict on two prompts of our own.
name: attribution (laptop)
runs:
  - name: probe
    kind: probe
    model: {hub: HuggingFaceTB/SmolLM2-135M-Instruct}
    probes: {splits: 1, min_class_size: 10}
  - name: verdicts
    kind: attribute
    probe: {run: probe}
    prompts:
      - |-
        Question: What is the capital of Peru?
        Answer: The capital of Peru is the city of Lima.

        Question: What is the capital of France?
        Answer: The capital of France is the city of
      - |-
        Question: What is the capital of Zorvath?
        Answer: The capital of Zorvath is the city of Quelmar.

        Question: What is the capital of Zorvath?
        Answer: The capital of Zorvath is the city of
