"""What turns a passage into questions, rewrites and cues."""
