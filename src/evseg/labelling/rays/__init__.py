"""Casting each event's ray into the scene, and fitting the clock and the poses to the events."""
