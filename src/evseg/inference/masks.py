"""From coarse logits to masks in one pass, without ever holding the logits at full size."""

import numpy as np

from evseg.core.runtime.jit import njit

_Neighbours = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Along one axis: the two cells that each pixel lies between, and how far it is towards the second."""


def best_classes(scores: np.ndarray, stride: int, height: int, width: int) -> np.ndarray:
    """uint8 [slices, height, width]: the argmax of `scores` [slices, classes, h, w], upsampled bilinearly."""
    slices, classes, rows, columns = scores.shape
    masks = np.zeros((slices, height, width), np.uint8)
    widened, best = np.empty((2, classes, width), np.float32), np.empty(width, np.float32)
    neighbours = _neighbours(width, columns, stride), _neighbours(height, rows, stride)
    is_background = (scores <= scores[:, :1]).all((1, 3))
    _upsampled_argmax(scores, is_background, *neighbours, widened, best, masks)
    return masks


def _neighbours(size: int, coarse: int, stride: int) -> _Neighbours:
    places = np.maximum((np.arange(size) + 0.5) / stride - 0.5, 0)
    first = places.astype(np.uint32)
    return first, np.minimum(first + 1, coarse - 1), (places - first).astype(np.float32)


@njit(cache=True, nogil=True)
def _upsampled_argmax(
    scores: np.ndarray,
    is_background: np.ndarray,
    columns: _Neighbours,
    rows: _Neighbours,
    widened: np.ndarray,
    best: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Leaves the zeros between two rows that `is_background` [slices, h] marks."""
    (left, right, across), (above, below, down) = columns, rows
    (slices, height, width), classes = masks.shape, scores.shape[1]
    for index in range(slices):
        ready = 0  # A coarse row is widened once, and two are enough at a time.
        for y in range(height):
            if is_background[index, above[y]] and is_background[index, below[y]]:
                ready = max(ready, int(below[y]))
                continue
            while ready <= below[y]:
                for label in range(classes):
                    coarse, wide = scores[index, label, ready], widened[ready % 2, label]
                    for x in range(width):
                        wide[x] = coarse[left[x]] + across[x] * (coarse[right[x]] - coarse[left[x]])
                ready += 1
            best[:] = -np.inf
            mask, weight = masks[index, y], down[y]
            for label in range(classes):
                upper, lower = widened[above[y] % 2, label], widened[below[y] % 2, label]
                for x in range(width):
                    score = upper[x] + weight * (lower[x] - upper[x])
                    mask[x] = label if score > best[x] else mask[x]
                    best[x] = score if score > best[x] else best[x]
