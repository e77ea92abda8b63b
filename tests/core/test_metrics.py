import tracemalloc
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, confusion_matrix, jaccard_score

from evseg.core.metrics import Confusion, Match, Overlaps


def pairs(ids):
    return st.lists(st.tuples(ids, ids), min_size=1, max_size=60).map(
        lambda rows: np.array(rows, np.uint16).T
    )


@given(pairs(st.sampled_from([0, 1, 2, 4, 255])).filter(lambda both: (both[0] != 255).any()))
def test_class_scores_equal_scikit_learn(both):
    confusion = Confusion.of(*both[:, :7], 5) + Confusion.of(*both[:, 7:], 5)
    truth, predicted = both[:, both[0] != 255]
    present = sorted({*truth, *predicted} - {255})

    assert (confusion.counts[:, :-1] == confusion_matrix(truth, predicted, labels=range(5))).all()
    assert confusion.accuracy == pytest.approx(accuracy_score(truth, predicted))
    assert confusion.miou == pytest.approx(jaccard_score(truth, predicted, labels=present, average="macro"))
    assert confusion.miou_all_classes == pytest.approx(
        jaccard_score(truth, predicted, labels=range(5), average="macro", zero_division=0)
    )


def test_a_true_id_outside_the_classes_is_not_dropped():
    with pytest.raises(IndexError, match="7"):
        Confusion.of(np.array([0, 7]), np.array([0, 0]), 3)


@given(pairs(st.sampled_from([0, 1, 2, 300, 65535])))
def test_matching_is_the_best_of_all_pairings(both):
    truth, predicted = both
    overlaps = Overlaps.of(*both[:, :7]) + Overlaps.of(*both[:, 7:])
    objects, candidates = sorted(set(truth) - {0}), [*set(predicted.tolist()) - {0}, -1, -1, -1, -1]

    def iou(true, guess):
        a, b = truth == true, predicted.astype(int) == guess
        return (a & b).sum() / (a | b).sum()

    best = max(sum(map(iou, objects, order)) for order in set(permutations(candidates, len(objects))))
    matches = overlaps.match()
    assert [match.true for match in matches] == objects
    assert sum(match.iou for match in matches) == pytest.approx(best)
    assert (
        overlaps.foreground().counts[:, :2] == confusion_matrix(truth > 0, predicted > 0, labels=[0, 1])
    ).all()


def test_two_objects_cannot_share_a_prediction_or_take_the_background():
    overlaps = Overlaps.of(np.array([1, 1, 1, 2, 3]), np.array([9, 9, 9, 9, 0]))
    assert overlaps.match() == [Match(1, 9, 0.75), Match(2, 0, 0), Match(3, 0, 0)]


def test_matching_many_ids_takes_little_memory():
    ids = np.arange(1, 20_001).repeat(4)
    overlaps = Overlaps.of(ids, np.roll(20_001 - ids, 1))
    Overlaps.of(ids[:9], ids[:9]).match()  # SciPy is imported outside the measurement.
    tracemalloc.start()
    matches, peak = overlaps.match(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matches == [Match(one, 20_001 - one, 0.6) for one in range(1, 20_001)]
    assert peak < 30e6  # A dense table would take 3.2 GB.
