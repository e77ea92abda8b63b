"""From coarse logits to masks in one pass, without ever holding the logits at full size."""

import numpy as np

from evseg.core.runtime.jit import njit


@njit(cache=True, nogil=True)
def best_classes(scores: np.ndarray, stride: int, height: int, width: int) -> np.ndarray:
    """uint8 [slices, height, width]: the argmax of `scores` [slices, classes, h, w], upsampled bilinearly."""
    slices, classes, rows, columns = scores.shape
    masks = np.zeros((slices, height, width), np.uint8)
    left, right, across = _neighbours(width, columns, stride)
    above, below, down = _neighbours(height, rows, stride)
    widened, best = np.empty((2, classes, width), np.float32), np.empty(width, np.float32)
    for index in range(slices):
        ready = 0  # A coarse row is widened once, and two are enough at a time.
        for y in range(height):
            while ready <= below[y]:
                for label in range(classes):
                    coarse, wide = scores[index, label, ready], widened[ready % 2, label]
                    for x in range(width):
                        wide[x] = coarse[left[x]] + across[x] * (coarse[right[x]] - coarse[left[x]])
                ready += 1
            best.fill(-np.inf)
            mask, weight = masks[index, y], down[y]
            for label in range(classes):
                upper, lower = widened[above[y] % 2, label], widened[below[y] % 2, label]
                for x in range(width):
                    score = upper[x] + weight * (lower[x] - upper[x])
                    mask[x] = label if score > best[x] else mask[x]
                    best[x] = score if score > best[x] else best[x]
    return masks


@njit(cache=True, nogil=True)
def _neighbours(size: int, coarse: int, stride: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two cells that each pixel lies between, and how far it is towards the second."""
    first, second, weight = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size, np.float32)
    for pixel in range(size):
        place = max((pixel + 0.5) / stride - 0.5, 0.0)
        first[pixel], second[pixel], weight[pixel] = int(place), min(int(place) + 1, coarse - 1), place % 1
    return first, second, weight
