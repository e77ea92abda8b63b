"""A teacher calls cups people and noise birds. This keeps what lasts through time and has events under it."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from evseg.core.events import UNKNOWN
from evseg.teachers.flow import warp
from evseg.teachers.keyframes import KeyFrame, disagree
from evseg.teachers.prediction import Prediction, evidence
from evseg.teachers.transfer import Masks, stack_masks

_LEAST_IOU = 0.3
_PART = 0.8  # the share of a mask that lies within another
_LOOKAHEAD, _LOOKAHEAD_US = 2, 1_000_000  # So many key frames, and so long, are seen before one is settled.
_SIGHTINGS = 2  # confident ones, before an object counts
_LEAST_VOTE = 0.6  # the share of an object's evidence that its class must have
_LEAST_ACTIVE = 0.02  # the share of a region's pixels
_LARGE_REGION = 0.05  # A region with this share of the image, such as the sky, may be blank.
_LEAST_ACTIVE_IMAGE = 0.001
_MOST_IDS = np.iinfo(np.uint16).max
_RIM = np.ones((5, 5), np.uint8)


@dataclass(eq=False)
class _Track:
    """One object through the key frames. `id` is 0 until it is kept."""

    evidence: dict[int, float] = field(default_factory=dict)
    """For each class, the summed weight of its sightings."""
    sightings: Counter[int] = field(default_factory=Counter)
    has_events: bool = False
    id: int = 0

    def add_sighting(self, number: int, score: float, confidence: float) -> None:
        if score >= confidence:
            self.sightings[number] += 1
            self.evidence[number] = self.evidence.get(number, 0) + float(evidence(score))

    def label(self, sightings: int) -> int:
        """Unknown, unless one class was seen so often and has most of the evidence."""
        if not (self.has_events and self.evidence):
            return UNKNOWN
        weight, best = max((weight, number) for number, weight in self.evidence.items())
        is_backed = self.sightings[best] >= sightings
        return best if is_backed and weight >= _LEAST_VOTE * sum(self.evidence.values()) else UNKNOWN


Tracked = tuple[KeyFrame, dict[_Track, np.ndarray]]


def settled(
    keys: Iterable[KeyFrame], confidence: float, paint_objects: bool
) -> Iterator[tuple[KeyFrame, Masks]]:
    """Each key frame's final masks. With `paint_objects`, the objects give the classes as well as the ids."""
    ids = count()
    previous: Tracked | None = None
    for (key, found), following in _with_lookahead(_tracked(keys, confidence)):
        neighbours = [(previous, key.to_previous[-1])] if previous else []
        neighbours += [(following, following[0].to_this[0])] if following else []
        labels, objects = [], dict(found)
        for (other, its_objects), flow in neighbours:
            labels.append(warp(other.prediction.label, flow, UNKNOWN))
            # An object that the teacher misses once is carried in from next door.
            objects |= {one: _warped(mask, flow) for one, mask in its_objects.items() if one not in objects}
        classes = {track: track.label(_SIGHTINGS if neighbours else 1) for track in objects}
        kept = [track for track in objects if classes[track] != UNKNOWN]
        for track in kept:
            track.id = track.id or next(ids) % _MOST_IDS + 1
        shape, regions = key.active.shape, [objects[track] for track in kept]
        owner = stack_masks(regions, range(1, len(kept) + 1), np.zeros(shape, np.intp))
        instance = np.array([0, *(track.id for track in kept)], np.uint16)[owner]
        painted = np.array([0, *(classes[track] for track in kept)], np.uint8)[owner]
        if paint_objects:
            label = key.prediction.label.copy()
            for mask in found.values():
                label[mask] = UNKNOWN
            label = np.where(owner > 0, painted, label)
        else:
            label = _with_events(_lasting(key.prediction.label, labels), key.active)
        yield key, Masks(label, np.where(label == painted, instance, 0))
        previous = key, found


def _with_lookahead(tracked: Iterable[Tracked]) -> Iterator[tuple[Tracked, Tracked | None]]:
    """Each key frame and the next, held back until later ones have added their votes to its tracks."""
    held: deque[Tracked] = deque()
    for latest in tracked:
        held.append(latest)
        while len(held) > _LOOKAHEAD and latest[0].frames[-1].t - held[0][0].frames[-1].t >= _LOOKAHEAD_US:
            yield held.popleft(), held[0]
    while held:
        yield held.popleft(), held[0] if held else None


def _tracked(keys: Iterable[KeyFrame], confidence: float) -> Iterator[Tracked]:
    """Links objects by the IoU of their masks along the flow, whatever their class, over one miss at most."""
    seen: dict[_Track, np.ndarray] = {}
    missed: dict[_Track, np.ndarray] = {}
    for key in keys:
        found = _without_parts(key.prediction)
        expected = {track: _warped(mask, key.to_previous[-1]) for track, mask in (missed | seen).items()}
        overlaps, known = _ious(found.masks, list(expected.values())), list(expected)
        pairs = zip(*linear_sum_assignment(overlaps, maximize=True), strict=True)
        matches = {row: known[column] for row, column in pairs if overlaps[row, column] >= _LEAST_IOU}
        objects = {}
        for index, (mask, number, score) in enumerate(
            zip(found.masks, found.classes.tolist(), found.scores.tolist(), strict=True)
        ):
            track = matches.get(index) or _Track()
            track.add_sighting(number, score, confidence)
            under = np.count_nonzero(key.active & cv2.dilate(mask.view(np.uint8), _RIM).view(bool))
            track.has_events |= under > _LEAST_ACTIVE * np.count_nonzero(mask)
            objects[track] = mask
        missed, seen = {track: expected[track] for track in seen if track not in objects}, objects
        yield key, objects


def _without_parts(found: Prediction) -> Prediction:
    """A detector often finds a person's legs as a second, less certain person."""
    wholes: list[int] = []
    for index in np.argsort(-found.scores).tolist():
        mask, rivals = (
            found.masks[index],
            [one for one in wholes if found.classes[one] == found.classes[index]],
        )
        if all(np.count_nonzero(mask & found.masks[one]) <= _PART * np.count_nonzero(mask) for one in rivals):
            wholes.append(index)
    return Prediction(found.label, found.masks[wholes], found.classes[wholes], found.scores[wholes])


def _ious(first: np.ndarray, second: list[np.ndarray]) -> np.ndarray:
    if not len(first) or not second:
        return np.zeros((len(first), len(second)))
    rows, columns = (
        np.array([mask[::2, ::2].ravel() for mask in masks], np.float32) for masks in (first, second)
    )
    shared = rows @ columns.T
    return shared / np.maximum(rows.sum(1)[:, None] + columns.sum(1) - shared, 1)


def _warped(mask: np.ndarray, flow: np.ndarray) -> np.ndarray:
    return warp(mask.view(np.uint8), flow, 0).view(bool)


def _lasting(label: np.ndarray, neighbours: list[np.ndarray]) -> np.ndarray:
    """A pixel keeps its class if a neighbouring key frame agrees."""
    if not neighbours:
        return label
    return np.where(np.all([disagree(label, other) for other in neighbours], axis=0), UNKNOWN, label)


def _with_events(label: np.ndarray, active: np.ndarray) -> np.ndarray:
    if active.mean() < _LEAST_ACTIVE_IMAGE:
        return np.full_like(label, UNKNOWN)
    result, near_events = label.copy(), cv2.dilate(active.view(np.uint8), _RIM).view(bool)
    for number in np.unique(label[label != UNKNOWN]):
        regions, components, stats, _ = cv2.connectedComponentsWithStats((label == number).view(np.uint8))
        areas, under = stats[:, cv2.CC_STAT_AREA], np.bincount(components[near_events], minlength=regions)
        blank = (under <= _LEAST_ACTIVE * areas) & (areas < _LARGE_REGION * label.size)
        result[blank[components] & (components > 0)] = UNKNOWN
    return result
