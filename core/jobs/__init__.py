"""What a job kind is, which kinds there are, and how a job is planned and run."""
