"""Image files: frames, masks and footage."""
