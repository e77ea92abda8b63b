"""The sequences of public datasets, a file for each dataset."""
