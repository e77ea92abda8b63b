"""Whether a fitted rig is right: each object's contour must match the events best where the rig puts it.

A wrong rig can always be turned until some contour meets some events, and how many events lie on a right
one depends on texture and noise. So each object is compared with its own best match nearby.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from evseg.core.geometry.cameras import in_image, project
from evseg.labelling.calibration.probes import MIN_EDGELS, Correction, Evidence, Probe, band_pass, histogram
from evseg.labelling.rays.casting import cast
from evseg.labelling.rays.refinement import edgel_points, refine, subsample
from evseg.labelling.rays.rendering import INV_DEPTH, OCCLUDER, U, V

_REACH, _BORDER = 20, 6  # Matches are sought this many pixels away, and templates have this border.
_MIN_EVENTS, _EVENTS = 30, 8000
_CLUTTER, _DISTINCT = 3, 10  # Texture and a clear contour give peaks of this many standard deviations.
_REQUIRED, _FOR_FEW_OBJECTS = 0.75, 0.18  # Moving a camera easily fits a few objects by chance.
_ORDINARY, _FOR_EACH_DEGREE = 3, 0.05  # A turn of more degrees is unlikely, so it needs more evidence.
_REQUIRED_THROUGHOUT = 0.65  # This is asked of the worst third of the capture.
_FAINT = 7  # Matches of less significance may be noise alone.
_POOLED_MOTION = (
    4  # Slow probes have few events, so they are pooled until contours have moved this many pixels.
)


@dataclass(frozen=True)
class Agreement:
    """Each score is an object's correlation where the rig puts it, as a share of the best in reach.

    `significance` is the typical best correlation, in standard deviations of what random events would give.
    """

    score: float = 0.0
    worst_third: float = 0.0
    significance: float = 0.0
    required: float = _REQUIRED

    @property
    def is_faint(self) -> bool:
        return self.significance < _FAINT

    @property
    def is_good(self) -> bool:
        return self.score >= self.required and self.worst_third >= _REQUIRED_THROUGHOUT


def agreement(evidence: Evidence, correction: Correction) -> Agreement:
    # Tracked objects have errors of their own, so the static scene is the judge wherever it can be.
    probes = [probe for probe in evidence.probes if probe.is_static and probe.moves] or evidence.probes
    travelled = np.cumsum([0, *(probe.motion / evidence.pixel for probe in probes[:-1])]) // _POOLED_MOTION
    pools: dict[float, dict[int, _Match]] = {}
    for probe, pool in zip(probes, travelled, strict=True):
        for label, match in _matches(evidence, probe, correction):
            objects = pools.setdefault(pool, {})
            objects[label] = objects[label] + match if label in objects else match
    if not pools:
        return Agreement()
    scores = sorted(
        np.average([one.score for one in objects.values()], weights=[one.weight for one in objects.values()])
        for objects in pools.values()
    )
    # One bad mask is for the report to point out, and no fault of the rig.
    if len(scores) > 2 and scores[0] < _REQUIRED_THROUGHOUT < _REQUIRED < scores[1]:
        del scores[0]
    significance = np.median([one.significance for objects in pools.values() for one in objects.values()])
    required = _REQUIRED + correction.twist.any() * _FOR_FEW_OBJECTS / max(2, *map(len, pools.values()))
    required += _FOR_EACH_DEGREE * np.clip(np.degrees(np.linalg.norm(correction.twist[:3])) - _ORDINARY, 0, 2)
    return Agreement(np.mean(scores), np.mean(scores[: (len(scores) + 2) // 3]), significance, required)


@dataclass(frozen=True, eq=False)
class _Match:
    """A contour's `correlation` with the events at each shift, and its `variance` under random events."""

    correlation: np.ndarray
    variance: float
    edgels: int

    def __add__(self, other: "_Match") -> "_Match":
        return _Match(
            self.correlation + other.correlation, self.variance + other.variance, self.edgels + other.edgels
        )

    @property
    def score(self) -> float:
        here = self.correlation[_REACH - 1 : _REACH + 2, _REACH - 1 : _REACH + 2]
        return here.max() / self.correlation.max() if here.max() > 0 else 0.0

    @property
    def weight(self) -> float:
        """An object that stands out nowhere, for want of contrast, says little either way."""
        peak = self.correlation.max() / (self.correlation.std() + 1e-30)
        return np.sqrt(self.edgels) * np.clip(peak - _CLUTTER, 0.01, _DISTINCT - _CLUTTER)

    @property
    def significance(self) -> float:
        return self.correlation.max() / np.sqrt(self.variance + 1e-30)


def _matches(evidence: Evidence, probe: Probe, correction: Correction) -> Iterator[tuple[int, _Match]]:
    """Each object in view, with the poses refined as they are for labelling."""
    view, virtual, scale = probe.view, evidence.virtual, 1 / evidence.pixel
    path = probe.corrected(correction)
    events = subsample(evidence.events.between(path.start, path.end), _EVENTS)
    # Few events are no evidence, but a gap amid them, such as a clock's jump leaves, counts against the rig.
    if len(events) < _MIN_EVENTS and (len(events) or not probe.moves or not evidence.spans(path)):
        return
    path = refine(view, path, virtual, events)
    nearest, inv_depth = cast(view, path, virtual.rays, events).edgel, view.edgels[:, INV_DEPTH]
    inv_depth = np.where(nearest < 0, np.median(inv_depth), inv_depth[nearest])
    compensated = scale * project(view.camera, path.points(virtual.rays, events, 1 / inv_depth))

    sensor, ids = virtual.rig.camera, view.edgels[:, OCCLUDER]
    visible = in_image(sensor, project(sensor, edgel_points(view)))
    for label in np.unique(ids):
        if len(own := np.flatnonzero((ids == label) & visible)) < MIN_EDGELS:
            continue
        contour = scale * view.edgels[own][:, [U, V]]
        corner = np.floor(contour.min(axis=0)) - _BORDER
        size = np.ceil(contour.max(axis=0)) + _BORDER + 1 - corner
        template = band_pass(histogram(contour - corner, size, probe.speeds[own]), 2.0)
        image = histogram(compensated - corner + _REACH, size + 2 * _REACH)
        correlation = cv2.matchTemplate(image, template, cv2.TM_CCORR)
        yield int(label), _Match(correlation, image.mean() * np.square(template).sum(), len(own))
