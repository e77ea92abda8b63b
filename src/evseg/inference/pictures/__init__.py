"""Grey pictures from events."""
