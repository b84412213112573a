"""The classifiers, their training, and a trained probe as an artifact."""
