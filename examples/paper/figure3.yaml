# Repetition within a document is what brings in-context knowledge use.
# The control has documents as long as REPEATED's, with no entity twice.
name: Figure 3 (paper)
runs:
  - name: SINGLE
    kind: train
    preset: paper
    corpus: {variant: single}
  - name: REPEATED
    kind: train
    preset: paper
  - name: SINGLE control
    kind: train
    preset: paper
    corpus: {variant: single, entities_per_document: 6}
