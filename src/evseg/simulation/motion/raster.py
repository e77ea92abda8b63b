"""A z-buffer rasteriser for textured cards, boxes and ellipsoids, with analytic anti-aliasing.

Each part is a unit shape under an affine map [3, 4] into homogeneous pixels (x·z, y·z, z). An edge covers a
share of a pixel that follows from its distance, so motion far below a pixel changes the image smoothly.
"""

import math

import numpy as np

from evseg.core.runtime.jit import njit
from evseg.simulation.motion.textures import LEVELS, SIDE

CARD, BOX, ELLIPSOID = range(3)
"""The square in the plane z = 0, the cube and the sphere that span -1 to 1."""
OPAQUE = -1

MATERIAL = np.dtype(
    [
        ("shape", np.int64),
        ("pattern", np.int64),  # a row of the textures
        ("contrast", np.float64),  # the factor on the pattern
        ("level", np.float64),  # the mean log intensity
        ("shading", np.float64, 3),  # what each axis of the surface's normal adds to that
        ("texels", np.float64, 3),  # of the pattern, along each half axis
        ("offset", np.float64),  # into the pattern, in texels
        ("cutout", np.int64),  # a card's row of the textures, or OPAQUE
        ("repeats", np.float64),  # of the cut-out, across the card
    ]
)

_NEAREST = 0.02  # metres
_OWNING = 0.3  # A part that covers this share of a pixel gives it its depth.
_DEPTH_TOLERANCE = 0.98  # A later part wins a near tie, so posters show on their walls.

_inline = njit(forceinline=True, _nrt=False, fastmath=True, error_model="numpy")
_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")

Canvas = tuple[np.ndarray, np.ndarray, np.ndarray]
Vector = tuple[float, float, float]


@_compiled
def rasterise(
    transforms: np.ndarray,
    materials: np.ndarray,
    glow: np.ndarray,
    textures: np.ndarray,
    width: int,
    height: int,
) -> Canvas:
    """Log intensity, inverse depth and part number at each pixel. `glow` adds to each part's level.

    Edges blend with what is already drawn, so parts should come roughly from far to near.
    """
    size = (height, width)
    canvas = (np.zeros(size, np.float32), np.zeros(size, np.float32), np.zeros(size, np.uint16))
    for part in range(len(materials)):
        m, material = transforms[part], materials[part]
        bounds = _bounds(m, width, height)
        if bounds[0] >= bounds[2] or bounds[1] >= bounds[3]:
            continue
        level, centre = material.level + glow[part], _column(m, 3)
        if material.shape == ELLIPSOID:
            _draw_ellipsoid(canvas, part, m, material, level, textures, bounds)
        elif material.shape == CARD:
            _draw_face(canvas, part, m, 2, centre, material, level, textures, bounds)
        else:
            inverse = _inverse(_column(m, 0), _column(m, 1), _column(m, 2))
            for axis in range(3):
                eye = -_dot(inverse[axis], centre)
                if abs(eye) > 1:  # Otherwise both faces on this axis look away from the camera.
                    side = math.copysign(1.0, eye)
                    middle, lit = (
                        _along(centre, _column(m, axis), side),
                        level + side * material.shading[axis],
                    )
                    _draw_face(canvas, part, m, axis, middle, material, lit, textures, bounds)
    return canvas


@_compiled
def _draw_face(
    canvas: Canvas,
    part: int,
    m: np.ndarray,
    normal: int,
    centre: Vector,
    material: np.void,
    level: float,
    textures: np.ndarray,
    bounds: tuple[int, int, int, int],
) -> None:
    """On the face, (u, v, 1) / depth is linear in the pixel, and so is the distance to each edge."""
    image, inverse_depth, owner = canvas
    first, second = (2 if normal == 0 else 0), (2 if normal == 1 else 1)
    to_u, to_v, to_w = _inverse(_column(m, first), _column(m, second), centre)
    edges = (_edge(to_w, to_u, 1.0), _edge(to_w, to_u, -1.0), _edge(to_w, to_v, 1.0), _edge(to_w, to_v, -1.0))
    scale_u, scale_v, offset = material["texels"][first], material["texels"][second], material["offset"]
    pattern, contrast, cutout = material["pattern"], material["contrast"], material["cutout"]
    cut_scale = material["repeats"] * SIDE / 2
    for row in range(bounds[1], bounds[3]):
        left, right = float(bounds[0]), float(bounds[2])
        for edge in edges:
            crossing = -(edge[1] * row + edge[2] + 0.5) / (edge[0] + math.copysign(1e-9, edge[0]))
            if math.copysign(1.0, edge[0]) > 0:
                left = max(left, crossing)
            else:
                right = min(right, crossing + 1)
        if left >= right:
            continue
        y = np.uint64(row)
        for x in range(np.uint64(left), np.uint64(right)):
            pixel = (float(x), float(row), 1.0)
            w = _dot(to_w, pixel)
            hidden = w < inverse_depth[y, x] * _DEPTH_TOLERANCE and owner[y, x] != part
            if hidden or not 0 < w < 1 / _NEAREST:
                continue
            coverage = _band(_dot(edges[0], pixel), _dot(edges[1], pixel))
            coverage *= _band(_dot(edges[2], pixel), _dot(edges[3], pixel))
            depth = 1 / w
            u, v = _dot(to_u, pixel) * depth, _dot(to_v, pixel) * depth
            span_u = max(abs(to_u[0] - u * to_w[0]), abs(to_u[1] - u * to_w[1])) * depth
            span_v = max(abs(to_v[0] - v * to_w[0]), abs(to_v[1] - v * to_w[1])) * depth
            if cutout != OPAQUE:
                footprint = max(span_u, span_v) * cut_scale
                coverage *= _sample(textures, cutout, (u + 1) * cut_scale, (v + 1) * cut_scale, footprint)
            value = level
            if contrast:
                footprint = max(span_u * scale_u, span_v * scale_v)
                value += contrast * _sample(
                    textures, pattern, u * scale_u + offset, v * scale_v - offset, footprint
                )
            image[y, x] += coverage * (value - image[y, x])
            if coverage > _OWNING:
                inverse_depth[y, x], owner[y, x] = w, part


@_compiled
def _draw_ellipsoid(
    canvas: Canvas,
    part: int,
    m: np.ndarray,
    material: np.void,
    level: float,
    textures: np.ndarray,
    bounds: tuple[int, int, int, int],
) -> None:
    """Each pixel's ray is followed in the part's own frame, where it meets the unit sphere."""
    image, inverse_depth, owner = canvas
    inverse = _inverse(_column(m, 0), _column(m, 1), _column(m, 2))
    eye = _along((0.0, 0.0, 0.0), _apply(inverse, _column(m, 3)), -1.0)
    across, down = _apply(inverse, (1.0, 0.0, 0.0)), _apply(inverse, (0.0, 1.0, 0.0))
    texels, shading, offset = material["texels"], material["shading"], material["offset"]
    scale, light = (texels[0], texels[1], texels[2]), (shading[0], shading[1], shading[2])
    texels_across = (across[0] * scale[0], across[1] * scale[1], across[2] * scale[2])
    footprint = 1.3 * math.sqrt(_dot(texels_across, texels_across))  # at a depth of 1, on a typical slant
    pattern, contrast = material["pattern"], material["contrast"]
    for y in range(np.uint64(bounds[1]), np.uint64(bounds[3])):
        for x in range(np.uint64(bounds[0]), np.uint64(bounds[2])):
            ray = _apply(inverse, (float(x), float(y), 1.0))
            step = 1 / _dot(ray, ray)
            depth = -_dot(eye, ray) * step
            closest = _along(eye, ray, depth)
            radius = math.sqrt(_dot(closest, closest)) + 1e-9
            per_pixel = depth * math.sqrt(_dot(closest, across) ** 2 + _dot(closest, down) ** 2) / radius
            if radius - 1 > per_pixel / 2:
                continue
            depth -= math.sqrt(max(1 - radius * radius, 0) * step)
            if depth < _NEAREST or inverse_depth[y, x] * _DEPTH_TOLERANCE * depth > 1:
                continue
            pixels = 1 / (per_pixel + 1e-9)
            coverage = _band((1 - radius) * pixels, (1 + radius) * pixels)
            hit = _along(eye, ray, depth)
            u, v = hit[0] * scale[0] + hit[2] * scale[2] / 2, hit[1] * scale[1] + hit[2] * scale[2] / 4
            value = level + _dot(hit, light)
            if contrast:
                value += contrast * _sample(textures, pattern, u + offset, v - offset, footprint * depth)
            image[y, x] += coverage * (value - image[y, x])
            if coverage > _OWNING:
                inverse_depth[y, x], owner[y, x] = 1 / depth, part


@_compiled
def _bounds(m: np.ndarray, width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of the pixels that a part can touch."""
    reach = abs(m[2, 0]) + abs(m[2, 1]) + abs(m[2, 2])
    if m[2, 3] - reach < _NEAREST:
        return (0, 0, width, height) if m[2, 3] + reach > _NEAREST else (0, 0, 0, 0)
    left, top, right, bottom = float(width), float(height), 0.0, 0.0
    for corner in range(8):
        point = _column(m, 3)
        for axis in range(3):
            point = _along(point, _column(m, axis), 1.0 if corner >> axis & 1 else -1.0)
        x, y = point[0] / point[2], point[1] / point[2]
        left, top, right, bottom = min(left, x), min(top, y), max(right, x + 2), max(bottom, y + 2)
    return int(max(left, 0)), int(max(top, 0)), int(min(right, width)), int(min(bottom, height))


@_inline
def _sample(textures: np.ndarray, row: int, u: float, v: float, footprint: float) -> float:
    """A repeating texture, filtered trilinearly for a pixel that spans `footprint` texels."""
    side, start = SIDE, 0
    for _ in range(LEVELS - 2):
        if footprint < 2:
            break
        side, start, u, v, footprint = side >> 1, start + side * side, u / 2, v / 2, footprint / 2
    value = _bilinear(textures, row, start, side, u, v)
    if footprint > 1:
        coarse = _bilinear(textures, row, start + side * side, side >> 1, u / 2, v / 2)
        value += min(footprint - 1, 1) * (coarse - value)
    return value


@_inline
def _bilinear(textures: np.ndarray, row: int, start: int, side: int, u: float, v: float) -> float:
    left, top, wrap, i = math.floor(u - 0.5), math.floor(v - 0.5), side - 1, np.uint64(row)
    du, dv = u - 0.5 - left, v - 0.5 - top
    x0, x1 = left & wrap, (left + 1) & wrap
    y0, y1 = start + (top & wrap) * side, start + ((top + 1) & wrap) * side
    a, b = textures[i, np.uint64(y0 + x0)], textures[i, np.uint64(y0 + x1)]
    c, d = textures[i, np.uint64(y1 + x0)], textures[i, np.uint64(y1 + x1)]
    upper, lower = a + du * (b - a), c + du * (d - c)
    return upper + dv * (lower - upper)


@_inline
def _band(inside_one: float, inside_other: float) -> float:
    """The share of a pixel between two opposite edges, from its signed distance to each."""
    return max(min(inside_one, 0.5) + min(inside_other, 0.5), 0.0)


@_inline
def _edge(to_w: Vector, to_u: Vector, side: float) -> Vector:
    """The line u = -side, scaled so that it gives distances in pixels."""
    line = _along(to_w, to_u, side)
    return _along((0.0, 0.0, 0.0), line, 1 / (math.hypot(line[0], line[1]) + 1e-12))


# Tuples stay in registers, whereas small arrays would be allocated at every pixel.
@_inline
def _column(m: np.ndarray, index: int) -> Vector:
    return m[0, index], m[1, index], m[2, index]


@_inline
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inline
def _along(a: Vector, b: Vector, factor: float) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@_inline
def _apply(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return _dot(rows[0], a), _dot(rows[1], a), _dot(rows[2], a)


@_inline
def _cross(a: Vector, b: Vector, factor: float) -> Vector:
    x, y, z = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
    return x * factor, y * factor, z * factor


@_compiled
def _inverse(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector, Vector]:
    """The rows of the inverse of the matrix with these columns."""
    factor = 1 / (_dot(a, _cross(b, c, 1.0)) + 1e-30)
    return _cross(b, c, factor), _cross(c, a, factor), _cross(a, b, factor)
