"""Labels from image models: SAM, detectors, and semantic and panoptic networks."""
