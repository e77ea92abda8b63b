"""A dataset in numbers, as in ESD's Figs. 10 and 11 and its Eq. 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from evseg.core.conditions import group_by_condition
from evseg.core.recording import Recording
from evseg.core.streams import EventTable
from evseg.datasets.dataset import Dataset
from evseg.formats.sequences.esd import colour_frames

_MOST_PAIRS = 500
"""Of adjacent frames in one sequence. ESD's have fewer, and longer ones are sampled."""


@dataclass(frozen=True)
class _Sequence:
    conditions: dict[str, Any]
    frames: int
    masks: int
    events: int
    frame_errors: list[float]
    """The mean squared difference of each frame from the one before."""


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Ready for JSON: counts and the RMSE between frames, for the whole, each split and each condition."""
    splits = {name if dataset.divided else "all": _sequences(split) for name, split in dataset.splits.items()}
    everything = [sequence for sequences in splits.values() for sequence in sequences]
    return {
        "name": dataset.name,
        "classes": list(dataset.classes),
        **_counts(everything),
        "frame_rmse": _frame_rmse(everything),
        "splits": {name: _summarise_split(sequences) for name, sequences in splits.items()},
    }


def _frame_rmse(sequences: Sequence[_Sequence]) -> float | None:
    """ESD Eq. 1, on the scale of 0 to 255."""
    errors = [error for sequence in sequences for error in sequence.frame_errors]
    return float(np.sqrt(np.mean(errors))) if errors else None


def _summarise_split(sequences: Sequence[_Sequence]) -> dict[str, Any]:
    by = {
        name: {value: _counts([sequences[i] for i in group]) for value, group in values.items()}
        for name, values in group_by_condition([sequence.conditions for sequence in sequences]).items()
    }
    return {**_counts(sequences), "frame_rmse": _frame_rmse(sequences), "by": by}


def _counts(sequences: Sequence[_Sequence]) -> dict[str, int]:
    return {
        "sequences": len(sequences),
        "frames": sum(sequence.frames for sequence in sequences),
        "masks": sum(sequence.masks for sequence in sequences),
        "events": sum(sequence.events for sequence in sequences),
    }


def _sequences(recordings: Sequence[Recording]) -> list[_Sequence]:
    """An ESD sequence has two event cameras. Any other recording is a sequence of its own."""
    cameras: dict[Path, list[Recording]] = {}
    for one in recordings:
        cameras.setdefault(one.path.parent if one.format == "ESD" else one.path, []).append(one)
    return [_measure(group) for group in cameras.values()]


def _measure(cameras: Sequence[Recording]) -> _Sequence:
    first = cameras[0]
    frames: Any = (colour_frames(first) if first.format == "ESD" else None) or first.frames or []
    starts = range(0, len(frames) - 1, len(frames) // _MOST_PAIRS + 1)
    load = lru_cache(maxsize=2)(frames.__getitem__)
    pairs = ((load(index), load(index + 1)) for index in starts)
    errors = [cv2.norm(before, after, cv2.NORM_L2SQR) / after.size for before, after in pairs]
    events = (len(r.events) if isinstance(r.events, EventTable) else sum(map(len, r)) for r in cameras)
    return _Sequence(first.conditions, len(frames), len(first.masks or ()), sum(events), errors)
