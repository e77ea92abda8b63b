import numpy as np
import pytest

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
