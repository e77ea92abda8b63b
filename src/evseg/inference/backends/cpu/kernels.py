"""Layers on rows of float32 or bfloat16 channels. Widths are multiples of 32."""

from typing import Any

import numpy as np

from evseg.core.runtime import jit
from evseg.inference.backends.cpu.lanes import (
    HAS_AVX512,
    LANES,
    dot,
    load,
    maximum,
    minimum,
    per_dot,
    reduce_max,
    reduce_sum,
    splat,
    store,
    store_pairs,
    to_floats,
)

ROWS = 8
"""`multiply` keeps this many rows of sums in registers, which is enough to keep the multipliers busy."""

INT16_LENGTH = 32767
"""Rows of int16 are scaled to this length, so that by Cauchy-Schwarz no dot product overflows."""

kernel = jit.njit(cache=True, nogil=True, error_model="numpy")
helper = jit.helper(forceinline=True, error_model="numpy")


@helper
def multiply(
    left: np.ndarray,
    starts: np.ndarray,
    step: int,
    right: np.ndarray,
    first: int,
    inner: int,
    out: np.ndarray,
) -> None:
    """One 8×32 block of a matrix product whose inner axis is `inner` long.

    Row r's word for inner position k is `left[starts[r] + k * step]`. `right[first:]` is [words, 32].
    """
    if HAS_AVX512:
        a = b = c = d = e = f = g = h = splat(0.0)
        for k in range(0, inner, per_dot(left)):
            i, j = k * step, first + k * LANES
            a, b = dot(a, left, starts[0] + i, right, j), dot(b, left, starts[1] + i, right, j)
            c, d = dot(c, left, starts[2] + i, right, j), dot(d, left, starts[3] + i, right, j)
            e, f = dot(e, left, starts[4] + i, right, j), dot(f, left, starts[5] + i, right, j)
            g, h = dot(g, left, starts[6] + i, right, j), dot(h, left, starts[7] + i, right, j)
        for row, sums in enumerate((a, b, c, d, e, f, g, h)):
            store(out, row * LANES, to_floats(sums, left))
        return
    for row in range(0, ROWS, 2):  # Narrower registers hold only two rows.
        a = b = splat(0.0)
        for k in range(0, inner, per_dot(left)):
            i, j = k * step, first + k * LANES
            a, b = dot(a, left, starts[row] + i, right, j), dot(b, left, starts[row + 1] + i, right, j)
        store_pairs(out, row * LANES, to_floats(a, left), to_floats(b, left))


@helper
def scratch(size: int) -> np.ndarray:
    """Floats that start on a cache line, so that no load of lanes straddles one more than it must."""
    spare = np.empty(size + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size]


@helper
def gelu(x: Any) -> Any:
    """x Φ(x), with a polynomial for Φ that is right to 1e-4."""
    z = minimum(maximum(x, -4.0), 4.0)
    s = z * z
    odd = ((s * 2.75740132e-08 - 1.8640979e-06) * s + 5.36895807e-05) * s - 0.000874704739
    odd = ((odd * s + 0.00909549227) * s - 0.0653584564) * s + 0.398512707
    return x * maximum(z * odd + 0.5, 0.0)


@kernel
def linear(rows: np.ndarray, weight: np.ndarray, bias: np.ndarray, activate: bool, out: np.ndarray) -> None:
    """`weight` is [outputs / 32, words of inputs, 32], in words. `activate` applies GELU."""
    (count, inputs), outputs = rows.shape, len(bias)
    starts, block = np.empty(ROWS, np.intp), scratch(ROWS * LANES)
    for top in range(0, count, ROWS):
        for row in range(ROWS):
            starts[row] = min(top + row, count - 1) * inputs
        for column in range(0, outputs, LANES):
            multiply(rows, starts, 1, weight, column * inputs, inputs, block)
            for row in range(min(ROWS, count - top)):
                sums = load(block, row * LANES) + load(bias, column)
                store(out, (top + row) * outputs + column, gelu(sums) if activate else sums)


@kernel
def integer_linear(
    rows: np.ndarray, weight: np.ndarray, factors: np.ndarray, activate: bool, out: np.ndarray
) -> None:
    """`linear` with int8 or int16 weights. Each row is rounded on a scale of its own: none needs calibrating.

    `factors` [3, outputs] are each output's step between weights, its sum of weights, and its bias.
    """
    (count, inputs), outputs = rows.shape, factors.shape[1]
    rounded, block = scratch(ROWS * inputs).view(weight.dtype), scratch(ROWS * LANES)
    starts, lows, steps = np.arange(ROWS) * inputs, scratch(ROWS), scratch(ROWS)
    for top in range(0, count, ROWS):
        filled = min(ROWS, count - top)
        for row in range(filled):
            lows[row], steps[row] = _levels(rows, (top + row) * inputs, inputs, weight.itemsize == 1)
        for row in range(filled):
            inverse = np.float32(1) / steps[row]
            for k in range(0, inputs, LANES):
                store(rounded, starts[row] + k, (load(rows, (top + row) * inputs + k) - lows[row]) * inverse)
        for column in range(0, outputs, LANES):
            multiply(rounded, starts, 1, weight, column * inputs, inputs, block)
            step, total = load(factors, column), load(factors, outputs + column)
            bias = load(factors, 2 * outputs + column)
            for row in range(filled):
                sums = load(block, row * LANES) * steps[row] * step + (total * lows[row] + bias)
                store(out, (top + row) * outputs + column, gelu(sums) if activate else sums)


@helper
def _levels(rows: np.ndarray, start: int, width: int, in_bytes: bool) -> tuple[np.float32, np.float32]:
    """For one row: the value that the integer 0 stands for, and the step to the next."""
    low = high = load(rows, start)
    squares, tiny = low * low, np.float32(1e-20)
    for column in range(start + LANES, start + width, LANES):
        values = load(rows, column)
        low, high, squares = minimum(low, values), maximum(high, values), squares + values * values
    if in_bytes:
        lowest = -reduce_max(low * -1.0)
        return lowest, (reduce_max(high) - lowest) * np.float32(1 / 255) + tiny
    return np.float32(0), np.sqrt(reduce_sum(squares)) * np.float32(1 / INT16_LENGTH) + tiny


@kernel
def round_all(rows: np.ndarray, largest: int, out: np.ndarray) -> float:
    """To integers that reach ±`largest`. Returns the step between them."""
    peak = splat(1e-20)
    for start in range(0, rows.size, LANES):
        values = load(rows, start)
        peak = maximum(peak, maximum(values, values * -1.0))
    step = reduce_max(peak) / largest
    for start in range(0, rows.size, LANES):
        store(out, start, load(rows, start) * (1 / step))
    return step


@kernel
def layer_norm(
    rows: np.ndarray, weight: np.ndarray, bias: np.ndarray, epsilon: float, out: np.ndarray
) -> None:
    count, width = rows.shape
    inverse_width = np.float32(1 / width)
    for start in range(0, count * width, width):
        sums = squares = splat(0.0)
        for column in range(0, width, LANES):
            values = load(rows, start + column)
            sums, squares = sums + values, squares + values * values
        mean = reduce_sum(sums) * inverse_width
        variance = max(reduce_sum(squares) * inverse_width - mean * mean, np.float32(0))
        scale = np.float32(1) / np.sqrt(variance + np.float32(epsilon))
        for column in range(0, width, LANES):
            normed = (load(rows, start + column) - mean) * scale
            store(out, start + column, normed * load(weight, column) + load(bias, column))


@kernel
def depthwise_gelu(features: np.ndarray, weight: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """A 3×3 depthwise convolution of a map [H, W, C] by `weight` [3, 3, C], then GELU."""
    height, width, channels = features.shape
    for y in range(height):
        for x in range(width):
            for channel in range(0, channels, LANES):
                sums = load(bias, channel)
                for dy in range(3):
                    for dx in range(3):
                        if 0 < y + dy <= height and 0 < x + dx <= width:
                            values = load(features, ((y + dy - 1) * width + x + dx - 1) * channels + channel)
                            sums = sums + values * load(weight, (dy * 3 + dx) * channels + channel)
                store(out, (y * width + x) * channels + channel, gelu(sums))
