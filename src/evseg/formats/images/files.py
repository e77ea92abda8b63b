"""Images of ids, such as masks."""

import struct
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from isal import isal_zlib
from PIL import Image

from evseg.core.errors import InputError
from evseg.core.palette import Colour

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PALETTE_COLOUR_TYPE = 3


def write_mask(path: Path, mask: np.ndarray, colours: Sequence[Colour]) -> None:
    """A palette PNG whose values are the ids in `mask` [H, W]. Ids without a colour are white.

    Framing the chunks here lets ISA-L compress, which is several times faster than Pillow.
    """
    height, width = mask.shape
    rows = np.zeros((height, 1 + width), np.uint8)  # Each starts with its filter type: none.
    rows[:, 1:] = mask
    chunks = (
        b"IHDR" + struct.pack(">IIBBxxx", width, height, 8, _PALETTE_COLOUR_TYPE),
        b"PLTE" + np.array(colours[:256], np.uint8).tobytes().ljust(3 * 256, b"\xff"),
        b"IDAT" + isal_zlib.compress(rows.data, 1),
        b"IEND",
    )
    framed = ((len(chunk) - 4).to_bytes(4) + chunk + isal_zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    path.write_bytes(_PNG_SIGNATURE + b"".join(framed))


def read_ids(path: Path, content: bytes | None = None) -> np.ndarray:
    """The values [H, W] of a grey or palette image, as stored. A colour image must be grey throughout.

    `content` stands in for the file's bytes, when those come from an archive.
    """
    try:
        with Image.open(path if content is None else BytesIO(content)) as image:
            values = np.array(image.convert("L") if image.mode == "LA" else image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}. Export it again as a PNG.") from error
    if values.ndim == 2:
        return values.astype(np.uint8) if values.dtype == bool else values
    if (values[..., 1:3] != values[..., :1]).any():
        raise InputError(f"{path} holds colours, not ids. Save it as a one-channel or palette PNG of ids.")
    return np.ascontiguousarray(values[..., 0])
