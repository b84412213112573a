"""Takes runs from the queue, and supervises one process for each."""
