"""Labelled recordings made from simulated scenes and labelled images."""
