"""A capture's colour and depth frames, which must have the calibration's size (width, height)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.formats.images.files import read_image

DEPTH_RANGE = (0.1, 6.0)
"""Where a scene's median depth must lie, in metres. Outside it, the unit is taken to be wrong."""


def read_colour(path: Path, size: tuple[int, int]) -> np.ndarray:
    image = read_image(path)
    require_size(path, image.shape[1::-1], size)
    return image


def read_depth(path: Path, size: tuple[int, int]) -> np.ndarray:
    """float32 metres, from 16-bit millimetres."""
    image = read_image(path, "unchanged")
    if image.dtype != np.uint16 or image.ndim != 2:
        raise InputError(
            f"{path} holds {np.atleast_3d(image).shape[2]} channel(s) of {image.dtype}. "
            "Save depth as one channel of uint16 millimetres."
        )
    require_size(path, image.shape[::-1], size)
    image[image == 65535] = 0  # Some drivers saturate where they have no depth.
    return image * np.float32(0.001)


def require_millimetres(files: Sequence[Path], size: tuple[int, int]) -> None:
    samples = np.unique(np.linspace(0, len(files) - 1, 3, dtype=int))
    depths = np.stack([read_depth(files[index], size)[::4, ::4] for index in samples])
    folder, (nearest, farthest) = files[0].parent, DEPTH_RANGE
    if not depths.any():
        raise InputError(f"{folder}: the depth is 0 everywhere. Save depth as uint16 millimetres.")
    if not nearest <= (median := np.median(depths[depths > 0])) <= farthest:
        raise InputError(
            f"{folder}: read as millimetres, the median depth is {median:.3g} m, outside {nearest:g} to "
            f"{farthest:g} m, so the unit must be another. Save depth as uint16 millimetres."
        )


def require_size(
    name: object, found: tuple[int, ...], expected: tuple[int, int], whose: str = "the calibration's"
) -> None:
    if found != expected:
        raise InputError(
            f"{name} is {found[0]}×{found[1]}, but {whose} resolution is {expected[0]}×{expected[1]}. "
            "Give both the same size."
        )
