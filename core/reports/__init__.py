"""Figures and tables, made from stored results. What they are is for each kind to say."""
