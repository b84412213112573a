"""The probed model's answers, and the hidden states behind them."""
