"""A capture's colour and depth frames, decoded on demand."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from evseg.core.errors import InputError
from evseg.formats.images.numbered import in_number_order

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
DEPTH_RANGE = (0.1, 6.0)
"""Where a scene's median depth must lie, in metres. Outside it, the unit is taken to be wrong."""


@dataclass(frozen=True)
class ColourFrames:
    """uint8 RGB. If a `size` (width, height) is given, every image must have it."""

    files: tuple[Path, ...]
    size: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> np.ndarray:
        image = read_image(self.files[index], cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if self.size:
            require_size(self.files[index], image.shape[1::-1], self.size)
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)


@dataclass(frozen=True)
class DepthFrames:
    """float32 metres, from 16-bit millimetres."""

    files: tuple[Path, ...]
    size: tuple[int, int]

    def __getitem__(self, index: int) -> np.ndarray:
        image = read_image(self.files[index], cv2.IMREAD_UNCHANGED)
        if image.dtype != np.uint16 or image.ndim != 2:
            raise InputError(
                f"{self.files[index]} holds {image.size // np.prod(image.shape[:2])} channel(s) of "
                f"{image.dtype}. Save depth as one channel of uint16 millimetres."
            )
        require_size(self.files[index], image.shape[::-1], self.size)
        image[image == 65535] = 0  # some drivers saturate where they have no depth
        return image * np.float32(0.001)

    def check_unit(self) -> None:
        samples = np.unique(np.linspace(0, len(self.files) - 1, 3, dtype=int))
        depths = np.stack([self[index][::4, ::4] for index in samples])
        folder, (nearest, farthest) = self.files[0].parent, DEPTH_RANGE
        if not depths.any():
            raise InputError(f"{folder}: the depth is 0 everywhere. Save depth as uint16 millimetres.")
        if not nearest <= (median := np.median(depths[depths > 0])) <= farthest:
            raise InputError(
                f"{folder}: read as millimetres, the median depth is {median:.3g} m, outside {nearest:g} to "
                f"{farthest:g} m, so the unit must be another. Save depth as uint16 millimetres."
            )


def image_files(folder: Path) -> tuple[Path, ...]:
    """The folder's images in the order of the numbers in their names."""
    return in_number_order(file for file in folder.glob("*") if file.suffix.lower() in IMAGE_SUFFIXES)


def read_image(path: Path, flags: int) -> np.ndarray:
    data = np.fromfile(path, np.uint8)
    image = cv2.imdecode(data, flags) if len(data) else None
    if image is None:
        raise InputError(f"{path} is damaged or not an image. Save it again.")
    return image


def write_image(path: Path, image: np.ndarray) -> None:
    """A PNG of a grey, 16-bit or RGB image."""
    path.write_bytes(
        cv2.imencode(".png", image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
    )


def require_size(name: object, found: tuple[int, ...], calibrated: tuple[int, int]) -> None:
    if found != calibrated:
        raise InputError(
            f"{name} is {found[0]}×{found[1]}, but the calibration's resolution is "
            f"{calibrated[0]}×{calibrated[1]}. Use data and a calibration of the same size."
        )
