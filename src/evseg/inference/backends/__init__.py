"""What runs a network over a stream."""
