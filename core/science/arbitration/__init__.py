"""Which source a model uses: the three scenarios, confidence, calibration and attention."""
