"""Votes among a detector's views, with the scores worked out by hand."""

import numpy as np
import pytest

from evseg.teachers.voting import Detections, brightened, vote

CAR, BIRD, BOAT = 1, 2, 3
BOX, OTHER, SPECK = (10, 10, 110, 60), (150, 10, 250, 60), (0, 0, 20, 20)


def view(*found):
    boxes, classes, scores = zip(*found, strict=True) if found else ((), (), ())
    return Detections(np.reshape(np.float32(boxes), (-1, 4)), np.array(classes, int), np.float32(scores))


def test_one_view_keeps_its_detections():
    found = vote([view((BOX, CAR, 0.7), (SPECK, BIRD, 0.9))], [1], 0.4)
    assert (found.boxes, found.classes.tolist()) == (pytest.approx(np.array([SPECK, BOX])), [BIRD, CAR])
    assert found.scores == pytest.approx([0.9, 0.7])
    assert not len(vote([view(), view()], [1, 1], 0.4).scores)


def test_agreement_keeps_a_score_and_one_view_or_a_dispute_lowers_it():
    views = [view((BOX, CAR, 0.9), (OTHER, BOAT, 0.96)), view((np.add(BOX, 4), CAR, 0.9)), *[view()] * 3]
    found = vote(views, [1] * 5, 0.4)
    assert (found.classes.tolist(), found.scores) == ([CAR, BOAT], pytest.approx([0.9, 0.8]))
    assert found.boxes[0] == pytest.approx(np.add(BOX, 2))
    views[2] = view((BOX, BOAT, 0.96))
    found = vote(views, [1] * 5, 0.4)
    assert found.scores[found.classes == CAR] == pytest.approx([1 - (0.01 / 0.04) ** 0.5], 1e-4)


def test_only_the_largest_view_judges_small_objects():
    small = [view((SPECK, BIRD, 0.99))] * 4
    found = vote([view((SPECK, CAR, 0.9)), *small], [1.5, 1, 1, 0.7, 0.7], 0.4)
    assert (found.classes.tolist(), found.scores) == ([CAR], pytest.approx([0.9]))


def test_a_faint_picture_is_spread_around_mid_grey():
    picture = np.full((20, 20, 3), 90, np.uint8)
    picture[:4] = 110
    assert np.unique(brightened(picture)).tolist() == [127, 229]
