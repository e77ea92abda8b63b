"""Encoders and layers that several architectures share."""
