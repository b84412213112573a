# With more entities, memorising them no longer fits in the run.
name: Figure 11 (paper)
runs:
  - name: entities
    kind: train
    preset: paper
    sweep: {corpus.entities: [50000, 100000, 200000]}
