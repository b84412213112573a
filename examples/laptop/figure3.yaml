# Repetition within a document is what brings in-context knowledge use.
# The control has documents as long as REPEATED's, with no entity twice.
name: Figure 3 (laptop)
runs:
  - name: SINGLE
    kind: train
    preset: laptop
    corpus: {variant: single}
  - name: REPEATED
    kind: train
    preset: laptop
  - name: SINGLE control
    kind: train
    preset: laptop
    corpus: {variant: single, entities_per_document: 2}
