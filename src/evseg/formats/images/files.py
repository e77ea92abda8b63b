"""Reading and writing image files. OpenCV decodes pictures, and Pillow masks, since it keeps palettes."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
from isal import isal_zlib
from PIL import Image

from evseg.core.errors import InputError
from evseg.core.palette import Colour

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY_COLOUR_TYPE, _PALETTE_COLOUR_TYPE = 0, 3


@dataclass(frozen=True)
class LazyImages:
    """An image for each of `sources`, which `load` makes when it is asked for."""

    sources: Sequence[Any] | Mapping[int, Any]
    load: Callable[[Any], np.ndarray]

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.load(self.sources[index])


def read_image(
    source: Path | str, mode: Literal["rgb", "upright", "grey", "unchanged"] = "rgb", content: Any = None
) -> np.ndarray:
    """uint8 RGB, uint8 grey, or the values as stored. `content` stands in for the file's bytes.

    "upright" is RGB that follows a photograph's EXIF orientation. A calibrated camera's frames must not.
    """
    import cv2

    flags = {
        "rgb": cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION,
        "upright": cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH,
        "grey": cv2.IMREAD_ANYDEPTH,
        "unchanged": cv2.IMREAD_UNCHANGED,
    }[mode]
    encoded = np.fromfile(source, np.uint8) if content is None else np.frombuffer(content, np.uint8)
    if not len(encoded) or (image := cv2.imdecode(encoded, flags)) is None:
        raise _unreadable(source)
    if mode == "unchanged" or image.dtype == np.uint8:
        return image
    if image.dtype != np.uint16 or 0 < image.max() < 1 << 12:  # 12-bit values would look black.
        raise InputError(f"{source} is {image.dtype}, up to {image.max()}. Scale it to fill 8 or 16 bits.")
    return (image >> 8).astype(np.uint8)


def write_image(path: Path, image: np.ndarray) -> None:
    """A PNG of a grey, 16-bit or RGB image."""
    import cv2

    path.write_bytes(cv2.imencode(".png", image if image.ndim == 2 else image[..., ::-1])[1])


def write_mask(path: Path, mask: np.ndarray, colours: Sequence[Colour]) -> None:
    """A palette PNG whose values are the ids in `mask` [H, W]. Ids without a colour are white."""
    palette = np.array(colours[:256], np.uint8).tobytes().ljust(3 * 256, b"\xff")
    _write_png(path, mask, np.dtype("u1"), _PALETTE_COLOUR_TYPE, b"PLTE" + palette)


def write_ids(path: Path, ids: np.ndarray) -> None:
    """A grey PNG of 16 bits whose values are the `ids` [H, W]."""
    _write_png(path, ids, np.dtype(">u2"), _GREY_COLOUR_TYPE)


def _write_png(path: Path, values: np.ndarray, sample: np.dtype, colour_type: int, *extra: bytes) -> None:
    """Framing the chunks here lets ISA-L compress, which is several times faster than Pillow or OpenCV."""
    height, width = values.shape
    rows = np.zeros(
        (height, 1 + width * sample.itemsize), np.uint8
    )  # Each starts with its filter type: none.
    rows[:, 1:] = values.astype(sample, order="C", copy=False).view(np.uint8)
    chunks = (
        b"IHDR" + struct.pack(">IIBBxxx", width, height, 8 * sample.itemsize, colour_type),
        *extra,
        b"IDAT" + isal_zlib.compress(rows.data, 1),
        b"IEND",
    )
    framed = ((len(chunk) - 4).to_bytes(4) + chunk + isal_zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    path.write_bytes(_PNG_SIGNATURE + b"".join(framed))


@contextmanager
def open_mask(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """The image with its palette, not yet decoded. `content` stands in for the file's bytes."""
    try:
        with Image.open(path if content is None else BytesIO(content)) as image:
            if image.format == "JPEG":
                raise InputError(f"{path} is a JPEG, which smears ids. Export the masks again as PNG.")
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise _unreadable(path) from error


def read_ids(path: Path, content: bytes | None = None) -> np.ndarray:
    """The values [H, W] of a grey or palette image, as stored. A colour image must be grey throughout."""
    with open_mask(path, content) as image:
        values = np.array(image.convert("L") if image.mode == "LA" else image)
    if values.ndim == 2:
        return values.astype(np.uint8) if values.dtype == bool else values
    if (values[..., 1:3] != values[..., :1]).any():
        raise InputError(f"{path} holds colours, not ids. Save it as a one-channel or palette PNG of ids.")
    return np.ascontiguousarray(values[..., 0])


def _unreadable(source: Path | str) -> InputError:
    return InputError(f"{source} cannot be read: it is damaged or not an image. Save it again.")
