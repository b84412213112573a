"""The synthetic world of the arbitration paper, and its corpora."""
