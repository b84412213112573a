# Noise on all four attributes, as in the authors' code, beside noise on the two that their text names.
# Conflicts are about birth dates and universities, so compare each run's pref_pk/university.
name: noisy attributes (paper)
runs:
  - name: all four
    kind: train
    preset: paper
    corpus: {noise: 0.01}
  - name: birth date and major
    kind: train
    preset: paper
    corpus: {noise: 0.01, noisy_attributes: [birth_date, major]}
