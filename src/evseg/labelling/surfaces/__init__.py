"""The labelled scene in 3D, from depth maps and masks."""
