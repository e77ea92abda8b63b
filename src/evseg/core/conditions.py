"""Grouping recordings by the conditions that they were made under, such as speed and light."""

from collections.abc import Mapping, Sequence
from typing import Any

MOST_VALUES = 12
"""A condition with more values than this is a measurement or a seed, and makes no useful groups."""


def group_by_condition(conditions: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, list[int]]]:
    """For each condition and each of its values in order, the positions of the recordings that have it."""
    groups: dict[str, dict[Any, list[int]]] = {}
    for position, stated in enumerate(conditions):
        for name, value in stated.items():
            if isinstance(value, str | int | float):
                groups.setdefault(name, {}).setdefault(value, []).append(position)
    return {
        name: {str(value): values[value] for value in sorted(values, key=lambda v: (isinstance(v, str), v))}
        for name, values in groups.items()
        if len(values) <= MOST_VALUES
    }
