"""The smooth noise that simulated surfaces are made of."""

import cv2
import numpy as np
from numpy.random import Generator


def noise(rng: Generator, width: int, height: int, cell: float, stretch: float = 1.0) -> np.ndarray:
    """Smooth noise with a deviation near 1, whose features are `cell` texels high."""
    coarse = rng.standard_normal((int(height / cell) + 2, int(width / cell / stretch) + 2), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
