"""Default colours for classes and instances."""

from colorsys import hsv_to_rgb

Colour = tuple[int, int, int]
_GOLDEN_TURN = 0.618034  # keeps neighbouring ids far apart in hue


def default_colours(count: int) -> tuple[Colour, ...]:
    """Black for id 0, then distinct bright colours."""
    hues = (hsv_to_rgb((0.07 + i * _GOLDEN_TURN) % 1, 0.85 - 0.2 * (i % 3), 1) for i in range(count - 1))
    return ((0, 0, 0), *((round(255 * r), round(255 * g), round(255 * b)) for r, g, b in hues))
