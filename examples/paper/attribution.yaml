# The second paper, on its three models. The operator must have named a writer `gpt-4o-mini` and
# set KNOWLAB_WIKI_CONTACT, and the workers need an HF_TOKEN that may read Llama and Mistral. Put
# SQuAD's dev-v1.1.json and WebQuestions' test set beside this file, or give uploaded ones' ids.
name: AttriWiki (paper)
runs:
  - name: probe
    kind: probe
    model: {hub: meta-llama/Llama-3.1-8B}
    precision: bfloat16
    passages: {wiki: wikipedia, limit: 20000, writer: gpt-4o-mini}
    transfer: {squad: dev-v1.1.json, webquestions: webquestions.test.json}
    encoder: {hub: microsoft/deberta-v3-large}
    resources: {device: gpu}
    sweep:
      model.hub: [meta-llama/Llama-3.1-8B, mistralai/Mistral-7B-v0.1, Qwen/Qwen2.5-7B]
