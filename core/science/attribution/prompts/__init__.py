"""Prompts whose answers have one source each."""
