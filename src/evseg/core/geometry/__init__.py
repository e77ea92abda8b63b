"""Cameras, rigid motions, and a model's view of a sensor."""
