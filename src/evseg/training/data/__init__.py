"""From recordings to batches of clips with their targets."""
