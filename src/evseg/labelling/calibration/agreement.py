"""Whether a fitted rig is right: each object must match the events best where the rig puts it.

A wrong rig can always be turned until some contour meets some events, and how many events lie on a right
one depends on texture and noise. So each object is compared with its own best match nearby, by two cues
that seldom err alike: its contour against the events' density, and its gradients against their polarity.
"""

from collections import defaultdict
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
_HERE = np.s_[_REACH - 1 : _REACH + 2, _REACH - 1 : _REACH + 2]
_MIN_EVENTS, _EVENTS = 30, 8000
_POOLED_MOTION = 4  # Slow probes have few events, so they are pooled until contours move this many pixels.
_DISTINCT = 15  # A peak of fewer standard deviations may be clutter, and counts for less.
_REQUIRED, _REQUIRED_THROUGHOUT = 0.84, 0.80  # The second is asked of the worst third of the capture.
_FOR_FEW_OBJECTS = 0.08  # Moving a camera easily fits a few objects by chance.
_ORDINARY_TWIST, _FOR_LARGE_TWIST = (np.radians(3.5), 0.015), 0.06  # One twice as large needs that much more.
_WITHOUT_POLARITY = 0.12  # Contours alone also match texture by chance, so that much less is asked of them.
_FAINT = 10  # Flicker before a resting camera gives peaks of up to this many standard deviations.
_CLEAN = 0.93  # If all other moments score this, one poor moment is a bad mask or pose, and not the rig.


@dataclass(frozen=True)
class RigAgreement:
    """Each score is an object's correlation where the rig puts it, as a share of the best in reach.

    `margin` is by how much they exceed what is required. `significance` is the typical best correlation, in
    standard deviations of what random events would give.
    """

    margin: float = -1.0
    significance: float = 0.0

    @property
    def is_faint(self) -> bool:
        return self.significance < _FAINT

    @property
    def is_good(self) -> bool:
        return self.margin >= 0


@dataclass(frozen=True, eq=False)
class _Correlation:
    """A template's correlation with the events at each shift, and its `variance` under random events."""

    values: np.ndarray
    variance: float

    @classmethod
    def of(cls, image: np.ndarray, template: np.ndarray, density: float) -> "_Correlation":
        return cls(cv2.matchTemplate(image, template, cv2.TM_CCORR), density * np.square(template).sum())

    def __add__(self, other: "_Correlation") -> "_Correlation":
        return _Correlation(self.values + other.values, self.variance + other.variance)

    @property
    def significance(self) -> float:
        return self.values.max() / np.sqrt(self.variance + 1e-30)

    @property
    def normalised(self) -> np.ndarray:
        """Its peak is 1, or less if it is not distinct."""
        return self.values / max(self.values.max(), _DISTINCT * np.sqrt(self.variance), 1e-30)


@dataclass(frozen=True, eq=False)
class _ObjectMatch:
    contour: _Correlation
    polarity: _Correlation
    edgels: int

    def __add__(self, other: "_ObjectMatch") -> "_ObjectMatch":
        return _ObjectMatch(
            self.contour + other.contour, self.polarity + other.polarity, self.edgels + other.edgels
        )

    @property
    def score(self) -> float:
        # Events lead or trail a brightness edge, by its contrast and blur, so polarity gets a pixel of slack.
        joint = self.contour.normalised + cv2.dilate(self.polarity.normalised, np.ones((3, 3), np.uint8))
        return joint[_HERE].max() / joint.max() if joint[_HERE].max() > 0 else 0.0


def agreement(evidence: Evidence, correction: Correction) -> RigAgreement:
    if not (moments := _pooled_matches(evidence, correction)):
        return RigAgreement()
    scores = sorted(
        np.average([one.score for one in objects], weights=np.sqrt([one.edgels for one in objects]))
        for objects in moments
    )
    if len(scores) > 2 and scores[1] > _CLEAN:
        del scores[0]
    matches = [one for objects in moments for one in objects]
    size = (np.linalg.norm(correction.twist.reshape(2, 3), axis=1) / _ORDINARY_TWIST).max()
    required = _REQUIRED + _FOR_LARGE_TWIST * np.clip(size - 1, 0, 1)
    required += bool(size) * _FOR_FEW_OBJECTS / max(2, *map(len, moments))
    margin = min(np.mean(scores) - required, np.mean(scores[: (len(scores) + 2) // 3]) - _REQUIRED_THROUGHOUT)
    margin += _WITHOUT_POLARITY * (not any(one.polarity.values.any() for one in matches))
    significance = np.median([max(one.contour.significance, one.polarity.significance) for one in matches])
    return RigAgreement(margin, significance)


def _pooled_matches(evidence: Evidence, correction: Correction) -> list[list[_ObjectMatch]]:
    """For each moment of the capture, the objects in view."""
    # Tracked objects have errors of their own, so the static scene is the judge wherever it can be.
    probes = [probe for probe in evidence.probes if probe.is_static and probe.moves] or evidence.probes
    travelled = np.cumsum([0, *(probe.motion / evidence.pixel for probe in probes[:-1])]) // _POOLED_MOTION
    moments: dict[float, dict[int, _ObjectMatch]] = defaultdict(dict)
    for probe, moment in zip(probes, travelled, strict=True):
        for label, match in _matches(evidence, probe, correction):
            objects = moments[moment]
            objects[label] = objects[label] + match if label in objects else match
    return [list(objects.values()) for objects in moments.values()]


def _matches(evidence: Evidence, probe: Probe, correction: Correction) -> Iterator[tuple[int, _ObjectMatch]]:
    """Each object in view, with the poses refined as they are for labelling."""
    view, virtual, scale = probe.view, evidence.virtual, 1 / evidence.pixel
    path = probe.corrected(correction)
    events = subsample(evidence.events.between(path.start, path.end), _EVENTS)
    # Few events are no evidence, but a gap amid them, such as a clock's jump leaves, counts against the rig.
    if len(events) < _MIN_EVENTS and (len(events) or not probe.moves or not evidence.spans(path)):
        return
    if probe.moves:  # Otherwise events are so few that refinement would pull noise onto the contours.
        path = refine(view, path, virtual, events)
    nearest, inv_depth = cast(view, path, virtual.rays, events).edgel, view.edgels[:, INV_DEPTH]
    inv_depth = np.where(nearest < 0, np.median(inv_depth), inv_depth[nearest])
    compensated = scale * project(view.camera, path.points(virtual.rays, events, 1 / inv_depth))
    signs = 2 * (events.p - events.p.sum() / max(len(events), 1))

    sensor, ids, brightness = virtual.rig.camera, view.edgels[:, OCCLUDER], probe.brightness
    visible = in_image(sensor, project(sensor, edgel_points(view)))
    for label in np.unique(ids):
        if len(own := np.flatnonzero((ids == label) & visible)) < MIN_EDGELS:
            continue
        contour, steep = scale * view.edgels[own][:, [U, V]], np.flatnonzero(brightness.ids == label)
        corner = np.floor(contour.min(axis=0)) - _BORDER
        size = np.ceil(contour.max(axis=0)) + _BORDER + 1 - corner
        outline = band_pass(histogram(contour - corner, size, probe.speeds[own]), 2.0)
        change = histogram(scale * brightness.pixels[steep] - corner, size, brightness.change[steep])
        counts, signed = (
            histogram(compensated - corner + _REACH, size + 2 * _REACH, weights) for weights in (None, signs)
        )
        by_contour = _Correlation.of(counts, outline, counts.mean())
        by_polarity = _Correlation.of(signed, band_pass(change, 3.0), counts.mean())
        yield int(label), _ObjectMatch(by_contour, by_polarity, len(own))
