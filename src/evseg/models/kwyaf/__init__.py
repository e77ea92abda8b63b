"""KWYAF, and the small network that has its temporal design."""
