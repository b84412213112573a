# Noise on all four attributes, as in the authors' code, beside noise on the two that their text names.
# Conflicts are about birth dates and universities, so compare each run's pref_pk/university.
# The noise is 10%, since with the paper's 1% this short run turns only halfway to memory.
name: noisy attributes (laptop)
runs:
  - name: all four
    kind: train
    preset: laptop
    corpus: {noise: 0.1}
  - name: birth date and major
    kind: train
    preset: laptop
    corpus: {noise: 0.1, noisy_attributes: [birth_date, major]}
