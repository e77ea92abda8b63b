"""Scoring models and predictions."""
