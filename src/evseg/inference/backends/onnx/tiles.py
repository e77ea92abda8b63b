"""Running a graph of one fixed size on another sensor: padded if that is smaller, in tiles if larger."""

from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np

from evseg.inference.backends.onnx.graphs import input_shapes, numbered
from evseg.inference.backends.onnx.session import Arrays, Session
from evseg.models.onnx_file import Graph

_OVERLAP = 0.25
"""The least share of a tile that its neighbour also sees, so that no pixel is taken from a tile's edge."""

TileState = list[np.ndarray]


class TiledStep:
    """An exported streaming step. Each tile is a stream of its own."""

    def __init__(self, model: Graph, threads: int, stride: int, width: int, height: int) -> None:
        self._session, shapes = Session(model, threads), input_shapes(model)
        self._states, self._stride = numbered(model, "state"), stride
        self._height, self._width = next(iter(shapes.values()))[-2:]
        self._rows, self._columns = _spans(height, self._height, stride), _spans(width, self._width, stride)
        zeros = [np.zeros(shapes[name], np.float32) for name in self._states]
        self.start = [zeros] * (len(self._rows) * len(self._columns))

    def __call__(self, inputs: Arrays, states: Sequence[TileState]) -> tuple[np.ndarray, list[TileState]]:
        parts, following = [], []
        for ((top, rows), (left, columns)), state in zip(
            product(self._rows, self._columns), states, strict=True
        ):
            tile = {
                name: fitted(array[..., top:, left:], self._width, self._height)
                for name, array in inputs.items()
            }
            logits, *state = self._session(tile | dict(zip(self._states, state, strict=True)))
            parts.append(logits[0, ..., rows, columns])
            following.append(state)
        across = len(self._columns)
        return np.block([parts[first : first + across] for first in range(0, len(parts), across)]), following


def fitted(array: np.ndarray, width: int, height: int) -> np.ndarray:
    """The top left corner of `array` [..., H, W], with zeros where it is too small."""
    corner = array[..., :height, :width]
    out = np.zeros((*array.shape[:-2], height, width), array.dtype)
    out[..., : corner.shape[-2], : corner.shape[-1]] = corner
    return out


def _spans(size: int, tile: int, stride: int) -> list[tuple[int, slice]]:
    """Along one axis: each tile's first pixel, and which of its logits are kept."""
    cells, tile_cells = -(-size // stride), max(tile // stride, 1)
    spare = 0 if size <= tile else cells - tile_cells
    count = 1 + int(np.ceil(spare / max(tile_cells * (1 - _OVERLAP), 1)))
    firsts = np.linspace(0, spare, count).round().astype(int).tolist()
    seams = [0, *((first + tile_cells + second) // 2 for first, second in pairwise(firsts)), cells]
    return [
        (first * stride, slice(start - first, stop - first))
        for first, (start, stop) in zip(firsts, pairwise(seams), strict=True)
    ]
