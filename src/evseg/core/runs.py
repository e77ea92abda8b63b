"""Run-length coding of masks, which have a hundredth as many runs as pixels."""

import numpy as np


def run_lengths(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and the length of each run, row after row."""
    flat = pixels.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    return flat[starts], np.diff(starts, append=len(flat))
