"""Scores by recording condition, as in ESD's Fig. 12."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS_ACROSS = 3


def plot_conditions(scores: Mapping[str, Mapping[str, Mapping[str, float | None]]], unit: str) -> "Figure":
    """A panel of bars for each condition, from `scores[condition][value][series]` between 0 and 1."""
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine
    from matplotlib.patches import Patch

    series = list(
        dict.fromkeys(name for values in scores.values() for bars in values.values() for name in bars)
    )
    rows = -(-len(scores) // _PANELS_ACROSS)
    figure = Figure(figsize=(12, 2.7 * rows + 0.4), layout=ConstrainedLayoutEngine(hspace=0.1))
    for position, (condition, values) in enumerate(scores.items()):
        panel = figure.add_subplot(rows, _PANELS_ACROSS, position + 1)
        for index, name in enumerate(series):
            heights = 100 * np.array([bars.get(name) for bars in values.values()], float)
            places = np.arange(len(values)) + 0.8 * ((index + 0.5) / len(series) - 0.5)
            panel.bar(places, heights, 0.8 / len(series), color=f"C{index}", zorder=2)
        # Names come from users' files, and a $ in one must not start a formula.
        panel.set_title(condition, parse_math=False)
        panel.set_xticks(range(len(values)), list(values), parse_math=False)
        panel.set(ylim=(0, 100), ylabel=unit)
        panel.grid(axis="y", color="0.9")
        panel.spines[["top", "right"]].set_visible(False)
    handles = [Patch(color=f"C{index}") for index in range(len(series))]
    legend = figure.legend(
        handles, series, loc="outside upper center", ncols=min(len(series), 8), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
