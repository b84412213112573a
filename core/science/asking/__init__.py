"""Asking a published model a question, and finding an answer in what it says."""
