"""What tells whether a probe's score can be trusted."""
