"""Probes that read an answer's source from hidden states, and the prompts that train them."""
