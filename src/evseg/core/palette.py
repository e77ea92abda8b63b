"""Colours for classes and instances."""

from collections.abc import Mapping, Sequence

import numpy as np

from evseg.core.errors import InputError, unknown_name

Colour = tuple[int, int, int]
_FIRST = (0, 0, 0), (255, 129, 38)
_GREY = (128, 128, 128)  # Pictures draw events without a class in greys.
_DARKEST = 0.45  # in Oklab's lightness, from 0 to 1
_RGB_TO_LMS = (0.4122, 0.5363, 0.0514), (0.2119, 0.6807, 0.1074), (0.0883, 0.2817, 0.6300)
_LMS_TO_OKLAB = (0.2105, 0.7936, -0.0041), (1.9780, -2.4286, 0.4506), (0.0259, 0.7828, -0.8087)
_AXIS_WEIGHTS = (0.5, 1, 1)  # An overlay takes on the lightness of the picture under it, so hue counts more.


def default_colours(count: int) -> tuple[Colour, ...]:
    """Black, orange, then always the colour that looks least like any before it (Glasbey et al., 2007)."""
    candidates = np.indices((9, 9, 9)).reshape(3, -1).T * 255 // 8
    candidates = candidates[_oklab(candidates)[:, 0] >= _DARKEST]
    places, colours = _oklab(candidates) * _AXIS_WEIGHTS, list(_FIRST)
    distance = np.linalg.norm(
        places[:, None] - _oklab(np.array([*_FIRST, _GREY])) * _AXIS_WEIGHTS, axis=2
    ).min(1)
    while len(colours) < count:
        colours.append(tuple(candidates[farthest := distance.argmax()].tolist()))
        distance = np.minimum(distance, np.linalg.norm(places - places[farthest], axis=1))
    return tuple(colours[:count])


def recoloured(
    classes: Sequence[str], colours: Sequence[Colour], chosen: Mapping[str, str | Sequence[int]]
) -> tuple[Colour, ...]:
    """`colours`, but with those `chosen` by class name: as a CSS name, #rrggbb or three numbers."""
    ids, result = {_folded(name): index for index, name in enumerate(classes)}, list(colours)
    for name, colour in chosen.items():
        if _folded(name) not in ids:
            raise unknown_name("class to colour", name, classes)
        result[ids[_folded(name)]] = _parse(colour)
    return tuple(result)


def _parse(colour: str | Sequence[int]) -> Colour:
    from PIL.ImageColor import getrgb

    try:
        red, green, blue = bytes(getrgb(colour.strip()) if isinstance(colour, str) else map(int, colour))
        return red, green, blue
    except ValueError:
        raise InputError(f"{colour!r} is not a colour. Write it like purple or #804080.") from None


def _folded(name: str) -> str:
    return name.strip().casefold().replace("-", "_")


def _oklab(rgb: np.ndarray) -> np.ndarray:
    """Ottosson's space, in which distance follows what the eye sees."""
    return np.cbrt((rgb / 255) ** 2.2 @ np.transpose(_RGB_TO_LMS)) @ np.transpose(_LMS_TO_OKLAB)
