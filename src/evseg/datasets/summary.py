"""A dataset in numbers, as in ESD's Figs. 10 and 11 and its Eq. 1."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from evseg.core.conditions import group_by_condition
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import EventTable
from evseg.datasets.dataset import Dataset

COUNTED = ("sequences", "frames", "masks", "events")


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Ready for JSON. Each split has its counts, the same `by` condition, and the RMSE between frames."""
    splits = {name if dataset.divided else "all": split for name, split in dataset.splits.items()}
    summaries = {name: _summarise_split(list(recordings)) for name, recordings in splits.items()}
    return {
        "name": dataset.name,
        "classes": list(dataset.classes),
        **{kind: sum(summary[kind] for summary in summaries.values()) for kind in COUNTED},
        "splits": summaries,
    }


def frame_rmse(timelines: Sequence[Timeline]) -> float | None:
    """ESD Eq. 1, on the scale of 0 to 255: the root of the mean, over adjacent frames, of their MSE."""
    errors = []
    for frames in timelines:
        images = (frames[index].astype(np.float32) for index in range(len(frames)))
        errors += [np.square(after - before).mean(dtype=float) for before, after in pairwise(images)]
    return float(np.sqrt(np.mean(errors))) if errors else None


def _summarise_split(recordings: Sequence[Recording]) -> dict[str, Any]:
    counts = np.array([_count(recording) for recording in recordings])

    def total(positions: Sequence[int]) -> dict[str, int]:
        return dict(zip(COUNTED, counts[positions].sum(axis=0).tolist(), strict=True))

    groups = group_by_condition([recording.conditions for recording in recordings])
    return {
        **total(range(len(recordings))),
        "frame_rmse": frame_rmse([one.frames for one in recordings if one.frames is not None]),
        "by": {
            name: {value: total(group) for value, group in values.items()} for name, values in groups.items()
        },
    }


def _count(recording: Recording) -> tuple[int, int, int, int]:
    events = recording.events
    count = len(events) if isinstance(events, EventTable) else sum(map(len, recording))
    return 1, len(recording.frames or ()), len(recording.masks or ()), count
