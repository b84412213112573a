"""Loading, scoring and generation, written once for every job kind."""
