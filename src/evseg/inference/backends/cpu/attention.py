"""Attention that reads its keys where they lie, for MiT, SME and CFM alike.

A block of 32 queries fills the lanes. The softmax then needs no sums across lanes, and a key is only ever
broadcast, so neither halos nor heads are copied out and the scores never leave the cache.
"""

from typing import Any

import numpy as np

from evseg.inference.backends.cpu.kernels import ROWS, helper, kernel, multiply, scratch
from evseg.inference.backends.cpu.lanes import (
    LANES,
    load,
    maximum,
    per_dot,
    power_of_two,
    round_to_integer,
    splat,
    store,
    store_pairs,
)

LOG2_E = float(np.log2(np.e))


@kernel
def attend(
    queries: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    heads: int,
    query_rows: np.ndarray,
    key_rows: np.ndarray,
    bias: np.ndarray,
    units: tuple[float, float, float],
    out: np.ndarray,
) -> None:
    """In each tile, the queries `query_rows[tile]` attend to the keys `key_rows[tile]`; -1 is a gap.

    Tokens are rows: a key starts its row, and a value ends its own. `query_rows` is
    [tiles, blocks, 32]. `bias` is [heads, blocks, keys, 32], or empty. `units` are what 1 stands for in a
    product of a query and a key, in a weight and in a value, which matters if they are integers.
    """
    tiles, blocks, _ = query_rows.shape
    width, room = queries.shape[1], key_rows.shape[1] + ROWS
    depth, value_column = width // heads, values.shape[1] - width
    slots, starts = np.zeros(room, np.intp), np.zeros(room, np.intp)
    scores, sums, totals = scratch(room * LANES), scratch(ROWS * LANES), scratch(LANES)
    queries_t, weights, packed = (
        scratch(depth * LANES).view(queries.dtype),
        scratch(room * LANES).view(queries.dtype),
        scratch(room * depth).view(queries.dtype),
    )
    scale, top_weight, value_unit = units[0] * depth**-0.5, np.float32(1 / units[1]), np.float32(units[2])
    weight_starts = np.arange(LANES) * per_dot(queries)
    for tile in range(tiles):
        count = _list_keys(key_rows[tile], slots)
        even = count + count % 2
        for head in range(heads):
            for key in range(count):
                starts[key] = key_rows[tile, slots[key]] * keys.shape[1] + head * depth
            _pack_values(values, key_rows[tile], slots, count, value_column + head * depth, depth, packed)
            for block in range(blocks):
                rows = query_rows[tile, block]
                _transpose(queries, rows, head * depth, depth, queries_t)
                for key in range(0, count, ROWS):
                    multiply(keys, starts[key:], 1, queries_t, 0, depth, scores[key * LANES :])
                first_bias = (head * blocks + block) * key_rows.shape[1]
                _softmax(scores, count, scale, bias, first_bias, slots, top_weight, weights, totals)
                for top in range(0, LANES, ROWS):
                    if not _has_queries(rows[top : top + ROWS]):
                        continue
                    for column in range(0, depth, LANES):
                        multiply(weights, weight_starts[top:], LANES, packed, column * even, even, sums)
                        for query in range(top, top + ROWS):
                            if rows[query] >= 0:
                                attended = load(sums, (query - top) * LANES) * (value_unit / totals[query])
                                store(out, rows[query] * width + head * depth + column, attended)


@helper
def _list_keys(rows: np.ndarray, slots: np.ndarray) -> int:
    """Lists the slots that hold a key, and counts them."""
    count = 0
    for slot in range(len(rows)):
        slots[count] = slot
        count += rows[slot] >= 0
    return count


@helper
def _has_queries(rows: np.ndarray) -> bool:
    """An array's `max` would have Numba import SciPy whenever the kernel loads."""
    found = False
    for row in rows:
        found |= row >= 0
    return found


@helper
def _pack_values(
    values: np.ndarray,
    rows: np.ndarray,
    slots: np.ndarray,
    count: int,
    first: int,
    depth: int,
    out: np.ndarray,
) -> None:
    """One head's values as [depth / 32, keys, 32], in words along the keys."""
    for key in range(0, count, 2):
        one = rows[slots[key]] * values.shape[1] + first
        other = rows[slots[min(key + 1, count - 1)]] * values.shape[1] + first
        for column in range(0, depth, LANES):
            place = column * (count + count % 2) + key * LANES
            store_pairs(out, place, load(values, one + column), load(values, other + column))


@helper
def _transpose(queries: np.ndarray, rows: np.ndarray, first: int, depth: int, out: np.ndarray) -> None:
    """One head's queries as [depth, 32], in words along the depth."""
    source, target = queries.view(np.uint32), out.view(np.uint32)
    for query in range(LANES):
        row = np.uintp(max(rows[query], 0))
        for word in range(depth // per_dot(queries)):
            target[np.uintp(word * LANES + query)] = source[row, np.uintp(first // per_dot(queries) + word)]


@helper
def _softmax(
    scores: np.ndarray,
    count: int,
    scale: float,
    bias: np.ndarray,
    first_bias: int,
    slots: np.ndarray,
    top_weight: float,
    weights: np.ndarray,
    totals: np.ndarray,
) -> None:
    """`weights` [keys, 32] in words, of which each query's highest is `top_weight`, and their `totals`."""
    highest = splat(-1e30)
    for key in range(count):
        score = load(scores, key * LANES) * (scale * LOG2_E)
        if bias.size:
            score = score + load(bias, (first_bias + slots[key]) * LANES) * LOG2_E
        store(scores, key * LANES, score)
        highest = maximum(highest, score)
    store(scores, count * LANES, splat(-np.inf))
    sums, highest = splat(1e-20), highest - np.log2(top_weight)
    for key in range(0, count, 2):
        one, other = (
            _exp2(load(scores, key * LANES) - highest),
            _exp2(load(scores, (key + 1) * LANES) - highest),
        )
        if top_weight > 1:  # The totals must be those of the weights as they are stored.
            one, other = round_to_integer(one), round_to_integer(other)
        store_pairs(weights, key * LANES, one, other)
        sums = sums + (one + other)
    store(totals, 0, sums)


@helper
def _exp2(x: Any) -> Any:
    """Right to one part in 10,000."""
    x = maximum(x, -127.0)
    integer = round_to_integer(x)
    fraction = x - integer
    cubic = ((fraction * 0.05517167 + 0.24261113) * fraction + 0.69326099) * fraction + 0.99992807
    return cubic * power_of_two(integer)
