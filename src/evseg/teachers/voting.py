"""Test-time augmentation for detectors, whose answers on pictures change with the scale and the exposure.

False classes differ from view to view, while the true one recurs. So the views vote on each box.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

from evseg.teachers.prediction import evidence

_SAME_OBJECT_IOU = 0.5
_SMALLEST_SIDE = 32  # In a reduced view, smaller objects are specks that a detector calls birds.
_QUORUM = 0.4  # the share of the views whose agreement gives an object their own score
_HIGHLIGHTS, _HIGHLIGHT_LOGIT = 99.7, 2.2  # In the bright exposure, this percentile is 90% of white or black.


class Augmentation(NamedTuple):
    scale: float = 1.0
    mirrored: bool = False
    bright: bool = False


FRAME_VIEWS = (Augmentation(),)
PICTURE_VIEWS = (
    Augmentation(),
    Augmentation(0.68, bright=True),
    Augmentation(0.68, mirrored=True),
    Augmentation(0.46),
    Augmentation(0.46, mirrored=True, bright=True),
)


@dataclass(frozen=True, eq=False)
class Detections:
    """`boxes` [N, 4] as left, top, right and bottom, with their `classes` and `scores`."""

    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Detections":
        return Detections(self.boxes[index], self.classes[index], self.scores[index])


def brightened(picture: np.ndarray) -> np.ndarray:
    """The picture exposed anew, with its median at mid grey and its highlights just inside the range."""
    levels, grey = np.arange(256), picture[..., 0]
    logits = np.log((levels + 0.5) / (255.5 - levels))
    logits -= logits[int(np.median(grey))]
    spread = max(float(np.percentile(np.abs(logits[grey]), _HIGHLIGHTS)), 0.1)
    return cv2.LUT(picture, (255 / (1 + np.exp(-_HIGHLIGHT_LOGIT * logits / spread))).astype(np.uint8))


def vote(views: Sequence[Detections], zooms: Sequence[float], least_score: float) -> Detections:
    """One box for each object, the surest first. `zooms` say how much the detector enlarged each view.

    An object's score comes from its class's lead over the runner-up, so it is low where the views disagree.
    """

    def shows(boxes: np.ndarray, zoom: float) -> np.ndarray:
        sides = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
        return (zoom * sides >= _SMALLEST_SIDE) | (zoom == max(zooms))

    views = [view[shows(view.boxes, zoom)] for view, zoom in zip(views, zooms, strict=True)]
    found = Detections(
        *(np.concatenate(parts) for parts in zip(*(vars(v).values() for v in views), strict=True))
    )
    view_of = np.repeat(np.arange(len(views)), [len(view.scores) for view in views])
    weights, rows = evidence(found.scores), []
    for members in _clusters(found, view_of):
        votes = np.bincount(found.classes[members], weights[members], minlength=2)
        backers = members[found.classes[members] == votes.argmax()]
        box = np.average(found.boxes[backers], axis=0, weights=weights[backers])
        quorum = max(1, _QUORUM * sum(shows(box[None], zoom)[0] for zoom in zooms))
        runner_up, best = np.sort(votes)[-2:] / quorum
        if best >= evidence(least_score):
            rows.append((*box, votes.argmax(), -np.expm1(runner_up - best)))
    table = np.reshape(rows, (-1, 6))
    return Detections(table[:, :4], table[:, 4].astype(int), table[:, 5])[np.argsort(-table[:, 5])]


def _clusters(found: Detections, view_of: np.ndarray) -> list[np.ndarray]:
    """Each is the surest box that is left, and the box of each other view that overlaps it most."""
    overlaps = box_iou(boxes := torch.from_numpy(found.boxes), boxes).numpy()
    free, clusters = np.ones(len(view_of), bool), []
    for seed in np.argsort(-found.scores):
        if free[seed]:
            others = np.flatnonzero(free & (overlaps[seed] >= _SAME_OBJECT_IOU) & (view_of != view_of[seed]))
            others = others[np.argsort(-overlaps[seed, others])]
            clusters.append(np.append(seed, others[np.unique(view_of[others], return_index=True)[1]]))
            free[clusters[-1]] = False
    return clusters
