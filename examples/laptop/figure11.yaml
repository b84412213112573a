# With more entities, memorising them no longer fits in the run.
name: Figure 11 (laptop)
runs:
  - name: entities
    kind: train
    preset: laptop
    sweep: {corpus.entities: [1000, 2000, 4000]}
