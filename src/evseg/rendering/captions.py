"""Words around and on pictures: captions, legends and tags."""

from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from evseg.core.palette import Colour
from evseg.core.windows import Window
from evseg.rendering.pictures import PLAIN

BACKGROUND: Colour = (10, 11, 14)
_LINE, _MARGIN, _SWATCH = 20, 8, 10
_NARROWEST = 200
_MOST_ENTRIES, _LONGEST_NAME = 40, 32

Legend = tuple[tuple[str, Colour], ...]


def captioned(picture: np.ndarray, caption: str) -> np.ndarray:
    """The picture under a line of text. A tiny one is enlarged to make room."""
    if (zoom := min(-(-_NARROWEST // picture.shape[1]), 8)) > 1:
        picture = cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)
    result = cv2.copyMakeBorder(picture, _LINE, 0, 0, 0, cv2.BORDER_CONSTANT, value=BACKGROUND)
    write_on(result, caption, _MARGIN, _LINE // 2)
    return result


def time_caption(window: Window, origin: int) -> str:
    return f"{(window.end - origin) / 1e6:.3f} s    {len(window.events):,} events"


def with_legend(picture: np.ndarray, legend: Legend) -> np.ndarray:
    return np.vstack([picture, _draw_legend(legend, picture.shape[1])])


def write_on(picture: np.ndarray, text: str, left: int, middle: int) -> None:
    """Writes in place, as much as fits. Glyphs are cached, since layout would outlast drawing the frame."""
    top = max(0, min(middle - _LINE // 2, len(picture) - _LINE))
    line = np.hstack([_glyph(character) for character in text])
    area = picture[top : top + _LINE, max(left, 0) :][:, : line.shape[1]]
    ink = line[: area.shape[0], : area.shape[1]]
    if ink.size:
        area[cv2.dilate(ink, None) > 64] = BACKGROUND  # a halo keeps it legible over events
        np.maximum(area, ink[..., None], out=area)


@lru_cache(maxsize=4)
def _draw_legend(legend: Legend, width: int) -> np.ndarray:
    if len(legend) > _MOST_ENTRIES:
        legend = (*legend[:_MOST_ENTRIES], (f"and {len(legend) - _MOST_ENTRIES} more", BACKGROUND))
    strip = Image.new("RGB", (width, _LINE * (len(legend) + 1)), BACKGROUND)
    pen, left, middle = ImageDraw.Draw(strip), _MARGIN, _LINE // 2
    for name, colour in legend:
        name = " ".join(name.split())[:_LONGEST_NAME]
        length = _SWATCH + 4 + round(_font().getlength(name))
        if left > _MARGIN and left + length > width:
            left, middle = _MARGIN, middle + _LINE
        swatch = (left, middle - _SWATCH // 2, left + _SWATCH - 1, middle + _SWATCH // 2 - 1)
        pen.rectangle(swatch, colour if any(colour) else PLAIN)
        pen.text((left + _SWATCH + 4, middle), name, "white", _font(), anchor="lm")
        left += length + 2 * _MARGIN
    return np.asarray(strip)[: middle + _LINE // 2]


@cache
def _glyph(character: str) -> np.ndarray:
    glyph = Image.new("L", (round(_font().getlength(character)), _LINE))
    ImageDraw.Draw(glyph).text((0, _LINE // 2), character, 255, _font(), anchor="lm")
    return np.asarray(glyph)


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Unlike Pillow's own font, it has accents, Greek and Cyrillic."""
    return ImageFont.truetype(Path(__file__).with_name("fonts") / "DejaVuSans.ttf", 12)
