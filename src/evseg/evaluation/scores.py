"""The result of an evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evseg.core.conditions import group_by_condition
from evseg.core.metrics import Confusion, Match
from evseg.core.recording import Recording
from evseg.evaluation.protocol import Protocol
from evseg.evaluation.samples import Sample


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Scores from 0 to 1. `matches` and `foreground` are None unless objects were matched."""

    protocol: Protocol
    samples: int
    confusion: Confusion
    matches: Sequence[Match] | None
    foreground: Confusion | None

    @staticmethod
    def pooled(parts: Sequence[Scores]) -> Scores:
        """One confusion matrix and one list of objects for all the parts."""
        foregrounds = [part.foreground for part in parts if part.foreground is not None]
        return Scores(
            parts[0].protocol,
            sum(part.samples for part in parts),
            sum((part.confusion for part in parts[1:]), parts[0].confusion),
            [match for part in parts for match in part.matches or ()] if foregrounds else None,
            sum(foregrounds, Confusion.empty(2)) if foregrounds else None,
        )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.protocol.classes

    @property
    def accuracy(self) -> float:
        return self.confusion.accuracy

    @property
    def miou(self) -> float:
        return self.confusion.miou

    @property
    def iou(self) -> dict[str, float]:
        """By class name, without the absent classes."""
        scores = zip(self.classes, self.confusion.iou.tolist(), strict=True)
        return {name: iou for name, iou in scores if not np.isnan(iou)}

    @property
    def matched_iou(self) -> float | None:
        """The mean over the true objects."""
        return float(np.mean([match.iou for match in self.matches])) if self.matches else None

    @property
    def foreground_iou(self) -> float | None:
        iou = np.nan if self.foreground is None else self.foreground.iou[1]
        return None if np.isnan(iou) else float(iou)

    @property
    def primary_score(self) -> float:
        """What samples and recordings are ranked by."""
        return self.miou if self.matched_iou is None else self.matched_iou

    def headline(self) -> dict[str, float | None]:
        """The main scores, under names that keep the two kinds of IoU apart."""
        if self.matches is None:
            return {"accuracy": self.accuracy, "mIoU": self.miou}
        return {
            "accuracy": self.accuracy,
            "two-class mIoU" if self.protocol.class_agnostic else "class-id mIoU": self.miou,
            "matched IoU": self.matched_iou,
            "foreground IoU": self.foreground_iou,
        }

    def to_dict(self) -> dict[str, Any]:
        iou = self.iou
        result = {
            "samples": self.samples,
            "scored": self.confusion.total,
            "accuracy": self.accuracy,
            "miou": self.miou,
            "iou": iou,
            "absent": [name for name in self.classes if name not in iou],
            "miou_all_classes": self.confusion.miou_all_classes,
        }
        if self.matches is None:
            return result
        objects = {"matched_iou": self.matched_iou, "foreground_iou": self.foreground_iou}
        return result | objects | {"objects": len(self.matches)}

    def __repr__(self) -> str:
        return f"Scores(samples={self.samples}, accuracy={self.accuracy:.4f}, miou={self.miou:.4f})"


@dataclass(frozen=True, eq=False)
class ScoredRecording:
    name: str
    recording: Recording
    scores: Scores


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Scores):
    """The pooled scores, each recording's own, and samples by increasing score."""

    recordings: Sequence[ScoredRecording]
    extremes: Sequence[tuple[float, Sample]]
    split: str | None = None

    def describe(self) -> str:
        """What was scored, in one line."""
        count = sum(one.scores.samples > 0 for one in self.recordings)
        return (
            f"{self.confusion.total:,} {self.protocol.over} in {self.samples:,} samples of {count:,} "
            f"recording{'s' * (count != 1)}"
            + (f", {self.split} split" if self.split else "")
            + ", with test-time augmentation" * self.protocol.augmented
        )

    def by_condition(self) -> dict[str, dict[str, Scores]]:
        """Pooled scores for each value of each condition that varies."""
        scored = [one for one in self.recordings if one.scores.samples]
        groups = group_by_condition([one.recording.conditions for one in scored])
        return {
            name: {value: Scores.pooled([scored[i].scores for i in group]) for value, group in values.items()}
            for name, values in groups.items()
            if len(values) > 1
        }

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "split": self.split,
            "flip": self.protocol.flip,
            "scales": list(self.protocol.scales),
            "trained_on": self.protocol.trained_on,
            "over": self.protocol.over,
            "protocol": self.protocol.describe(),
            "classes": list(self.classes),
            "confusion": self.confusion.counts[:, :-1].tolist(),
            "unclassified": self.confusion.counts[:, -1].tolist(),
            "conditions": {
                name: {value: scores.to_dict() for value, scores in values.items()}
                for name, values in self.by_condition().items()
            },
            "recordings": {one.name: one.scores.to_dict() for one in self.recordings if one.scores.samples},
        }
