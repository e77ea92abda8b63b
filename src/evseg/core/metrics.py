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
        if (invalid := _count(confusion.counts, truth.ravel(), predicted.ravel())) is not None:
            raise IndexError(invalid)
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
        both = self.counts.diagonal()
        with np.errstate(invalid="ignore"):
            return both / (self.counts.sum(axis=1) + self.counts.sum(axis=0)[:-1] - both)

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
        from scipy.sparse import coo_array, eye_array, hstack
        from scipy.sparse.csgraph import min_weight_full_bipartite_matching

        true, predicted = self.pairs >> 16, self.pairs & 0xFFFF
        areas = np.bincount(true, self.counts)[true] + np.bincount(predicted, self.counts)[predicted]
        both = (true > 0) & (predicted > 0)
        pairs, iou = self.pairs[both], (self.counts / (areas - self.counts))[both]
        objects = np.unique(true[true > 0])
        if not len(pairs):
            return [Match(int(one), 0, 0.0) for one in objects]

        # The solver pairs every row, so each object also gets a column of its own, for staying unpaired.
        # Weights are whole numbers, as rounding can make it loop, and above 0, which would be no edge.
        partners, columns = np.unique(predicted[both], return_inverse=True)
        edges = 1 + np.ceil(iou * 2**32), (np.searchsorted(objects, true[both]), columns)
        graph = hstack([coo_array(edges, (len(objects), len(partners))), eye_array(len(objects))], "csr")
        chosen = min_weight_full_bipartite_matching(graph, maximize=True)[1]
        partner = np.append(partners, np.zeros_like(objects))[chosen]
        scores = dict(zip(pairs.tolist(), iou.tolist(), strict=True))
        matched = zip(objects.tolist(), partner.tolist(), strict=True)
        return [Match(one, other, scores.get(one << 16 | other, 0.0)) for one, other in matched]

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
