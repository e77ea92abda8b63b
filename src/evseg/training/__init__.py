"""Training a model on a dataset."""
