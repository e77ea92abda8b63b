from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from random_events import in_memory

from evseg import Events, Segmenter
from evseg.inference.tracking.persistence import Persistence


def steadied(*passes, gap=0):
    """Each pass is a row of objectness, and a window of its own. Gives the last one's foreground."""
    persistence = Persistence(classes=2, stride=4, slices=2)
    for index, row in enumerate(passes):
        logits = np.zeros((2, 8, 1, len(row)), np.float32)
        logits[:, 1] = row
        persistence(logits, index * (50 + gap), index * (50 + gap) + 50)
    assert not logits[:, 2:].any()
    return np.flatnonzero(logits[0, 1] > logits[0, 0]).tolist()


def thing(at, logit=5.0):
    return np.where(np.arange(12) == at, logit, -5.0)


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        pytest.param([thing(3, 0.1)], [3], id="the first pass is taken as it is"),
        pytest.param([thing(3), thing(5, 0.5)], [5], id="a faint thing moves on and leaves no trail"),
        pytest.param([thing(3), thing(9, 0.5)], [], id="faint clutter does not flash"),
        pytest.param([thing(3), thing(9, 2)], [9], id="a clear thing appears at once"),
    ],
)
def test_masks_are_steadied(passes, expected):
    assert steadied(*passes) == expected


def test_nothing_is_carried_over_skipped_windows():
    assert steadied(thing(3), thing(9, 0.5), gap=50) == [9]


@pytest.mark.parametrize(
    ("window", "is_steadied"), [({}, True), ({"window_us": 50_000}, False), ({"window_events": 2}, False)]
)
def test_a_window_that_the_user_chose_is_not_steadied(window, is_steadied):
    def submit(segment, frame, state):
        """Clear background at first, and then faint foreground."""
        logits, future = np.zeros((5, 8, 4, 4), np.float32), Future()
        logits[:, 1] = 0.5 if segment.start else -5
        future.set_result(logits)
        return future, state

    segmenter = Segmenter("motion", device="cpu", **window)
    segmenter._backend = lambda *size: SimpleNamespace(start=None, in_flight=0, submit=submit)
    events = Events([1] * 4, [1] * 4, [0, 49_999, 50_000, 99_999], [1] * 4)
    _, second = segmenter.run(replace(in_memory(events), width=16, height=16))
    assert second.mask.any() != is_steadied
