"""Events, recordings, windows and cameras: what every other layer speaks."""
