"""Counting samples as they come, in memory that does not grow with their number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.metrics import Confusion, Overlaps
from evseg.core.recording import Recording
from evseg.evaluation.protocol import Protocol, recording_names
from evseg.evaluation.ranks import gather
from evseg.evaluation.samples import Labels, Sample
from evseg.evaluation.scores import Evaluation, ScoredRecording, Scores


@dataclass(frozen=True)
class Counts:
    samples: int
    confusion: Confusion
    overlaps: Overlaps

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.samples + other.samples, self.confusion + other.confusion, self.overlaps + other.overlaps
        )

    def scores(self, protocol: Protocol) -> Scores:
        objects = (self.overlaps.match(), self.overlaps.foreground()) if protocol.matched else (None, None)
        return Scores(protocol, self.samples, self.confusion, *objects)


@dataclass(frozen=True)
class _Ranked:
    score: float
    varied: bool
    """A sample that shows a single class is trivially the best or the worst."""
    sample: Sample


def tally(
    samples: Iterable[Sample], recordings: Sequence[Recording], protocol: Protocol, keep: int = 0
) -> Evaluation:
    """Scores the samples of all ranks, and holds on to the `keep` best and the `keep` worst."""
    nothing = Counts(0, Confusion.empty(len(protocol.classes)), Overlaps.empty())
    counts: dict[int, Counts] = {}
    extremes: list[_Ranked] = []
    for sample in samples:
        if protocol.class_agnostic:
            sample = replace(sample, truth=_without_classes(sample.truth))
        own = _count(sample, recordings[sample.recording], protocol)
        if own.confusion.total:
            counts[sample.recording] = counts.get(sample.recording, nothing) + own
            extremes = _extremes([*extremes, _rank(sample, own, protocol)], keep) if keep else []

    shares = gather((counts, extremes))
    scored = []
    for position, name in enumerate(recording_names(recordings)):
        total = sum((share.get(position, nothing) for share, _ in shares), nothing)
        scored.append(ScoredRecording(name, recordings[position], total.scores(protocol)))
    pooled = Scores.pooled([one.scores for one in scored])
    if not pooled.samples:
        raise InputError(f"{recordings[0].path} has no labelled {protocol.over} to score. Check its labels.")
    extremes = _extremes([ranked for _, share in shares for ranked in share], keep)
    kept = [(ranked.score, ranked.sample) for ranked in extremes]
    return Evaluation(**vars(pooled), recordings=scored, extremes=kept)


def _count(sample: Sample, recording: Recording, protocol: Protocol) -> Counts:
    truth, predicted, classes = sample.truth, sample.predicted, protocol.classes
    try:
        confusion = Confusion.of(truth.label, predicted.label, len(classes))
    except IndexError as invalid:
        raise InputError(
            f"{recording.path} has the label {invalid} at {sample.time} µs, but the classes run from 0 to "
            f"{len(classes) - 1} ({', '.join(classes)}). Use a model with the data's classes, and 255 for "
            "what is not to be scored."
        ) from None
    if not protocol.matched:
        return Counts(1, confusion, Overlaps.empty())
    known = truth.label != UNKNOWN
    objects = np.where(predicted.label == UNKNOWN, 0, predicted.objects)
    return Counts(1, confusion, Overlaps.of(truth.objects[known], objects[known]))


def _without_classes(truth: Labels) -> Labels:
    return Labels(np.where(truth.label == UNKNOWN, truth.label, truth.objects > 0), truth.objects)


def _rank(sample: Sample, counts: Counts, protocol: Protocol) -> _Ranked:
    varied = np.count_nonzero(counts.confusion.counts.sum(axis=1)) > 1
    return _Ranked(counts.scores(protocol).primary_score, bool(varied), sample)


def _extremes(candidates: list[_Ranked], keep: int) -> list[_Ranked]:
    ranked = [one for one in candidates if one.varied] or candidates
    ranked.sort(key=lambda one: (one.score, one.sample.recording, one.sample.time))
    return ranked[:keep] + ranked[max(keep, len(ranked) - keep) :]
