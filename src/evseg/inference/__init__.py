"""Running a model: the streaming segmenter and export."""
