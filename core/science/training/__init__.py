"""Pretraining, post-training and checkpoints."""
