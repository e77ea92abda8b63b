"""Scores from 0 to 1. Classes are compared by id; objects are first matched one to one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.runtime.jit import njit


@dataclass(frozen=True, eq=False)
class Confusion:
    """`counts[true, predicted]` over pixels or events. An extra, last column counts those given no class."""

    counts: np.ndarray

    @classmethod
    def empty(cls, classes: int) -> Confusion:
        return cls(np.zeros((classes, classes + 1), np.int64))

    @classmethod
    def of(cls, truth: np.ndarray, predicted: np.ndarray, classes: int) -> Confusion:
        """Leaves out what is truly UNKNOWN. Raises IndexError(id) for a true id outside the classes."""
        if truth.shape != predicted.shape:
            raise ValueError(f"The truth is {truth.shape} but the prediction is {predicted.shape}.")
        confusion = cls.empty(classes)
        if (stray := _count(confusion.counts, truth.ravel(), predicted.ravel())) is not None:
            raise IndexError(stray)
        return confusion

    def __add__(self, other: Confusion) -> Confusion:
        return Confusion(self.counts + other.counts)

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def accuracy(self) -> float:
        """ESD Eq. 6."""
        return float(self.counts.trace() / max(self.total, 1))

    @property
    def iou(self) -> np.ndarray:
        """For each class. NaN where it is absent: neither in the truth nor predicted."""
        with np.errstate(invalid="ignore"):
            return _iou(self.counts)[:, :-1].diagonal()

    @property
    def miou(self) -> float:
        """The mean over the classes that are not absent."""
        return float(np.nanmean(self.iou)) if self.total else 0.0

    @property
    def miou_all_classes(self) -> float:
        """ESD Eq. 7, and ESS's code: an absent class counts as 0."""
        return float(np.nan_to_num(self.iou).mean())


@dataclass(frozen=True, eq=False)
class Overlaps:
    """How often each true object id meets each predicted one, where 0 is the background in both.

    Only pairs that occur are held, because a tracker may hand out thousands of ids.
    """

    pairs: np.ndarray
    """true id × 2¹⁶ + predicted id"""
    counts: np.ndarray

    @classmethod
    def empty(cls) -> Overlaps:
        return cls(np.empty(0, np.uint32), np.empty(0, np.int64))

    @classmethod
    def of(cls, truth: np.ndarray, predicted: np.ndarray) -> Overlaps:
        return cls(
            *np.unique(truth.astype(np.uint32) << 16 | predicted.astype(np.uint32), return_counts=True)
        )

    def __add__(self, other: Overlaps) -> Overlaps:
        pairs, position = np.unique(np.concatenate([self.pairs, other.pairs]), return_inverse=True)
        return Overlaps(pairs, np.bincount(position, np.concatenate([self.counts, other.counts])).astype(int))

    def match(self) -> list[Match]:
        """One match for each true object, chosen one to one for the highest sum of IoU."""
        from scipy.optimize import linear_sum_assignment

        true_ids, rows = np.unique(self.pairs >> 16, return_inverse=True)
        predicted_ids, columns = np.unique(self.pairs & 0xFFFF, return_inverse=True)
        table = np.zeros((len(true_ids), len(predicted_ids)), np.int64)
        table[rows, columns] = self.counts
        iou = _iou(table)[true_ids > 0][:, predicted_ids > 0]
        true_ids, predicted_ids = true_ids[true_ids > 0], predicted_ids[predicted_ids > 0]

        matches = [Match(int(true_id), 0, 0.0) for true_id in true_ids]
        for row, column in zip(*linear_sum_assignment(iou, maximize=True), strict=True):
            if iou[row, column] > 0:
                matches[row] = Match(int(true_ids[row]), int(predicted_ids[column]), float(iou[row, column]))
        return matches

    def foreground(self) -> Confusion:
        """Class 1 is any object, class 0 the background."""
        confusion = Confusion.empty(2)
        cells = np.minimum(self.pairs >> 16, 1), np.minimum(self.pairs & 0xFFFF, 1)
        np.add.at(confusion.counts, cells, self.counts)
        return confusion


@dataclass(frozen=True)
class Match:
    """`predicted` is 0 for an object that was left without a partner."""

    true: int
    predicted: int
    iou: float


def _iou(counts: np.ndarray) -> np.ndarray:
    return counts / (counts.sum(axis=1, keepdims=True) + counts.sum(axis=0) - counts)


@njit(cache=True, nogil=True)
def _count(counts: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> int | None:
    classes = len(counts)
    for i in range(len(truth)):
        true, guess = np.int64(truth[i]), np.int64(predicted[i])
        if true == UNKNOWN:
            continue
        if not 0 <= true < classes:
            return int(true)
        counts[true, guess if 0 <= guess < classes else classes] += 1
    return None
