"""The review step (ESD's Fig. 4): how each step went, and which frames deserve attention next."""

from dataclasses import dataclass, field

import numpy as np

from evseg.core.capture import Capture, EventCamera
from evseg.core.events import UNKNOWN, Events
from evseg.labelling.steps import Calibration, Labelled, Method, Step

_PICTURES = 8
_PICTURE_EVENTS = 0.12  # More events for each pixel would smear the edges.
_SUGGESTIONS = 5


@dataclass(frozen=True)
class Row:
    """One step of one camera. `residual` is in pixels, and NaN where too few events lay near an edge."""

    step: Step
    events: int
    unknown: int
    residual: float


@dataclass(frozen=True)
class Suggestion:
    frame: int
    unknown_share: float
    residual: float


@dataclass(eq=False)
class CameraReview:
    calibration: Calibration
    counts: np.ndarray = field(default_factory=lambda: np.zeros(UNKNOWN + 1, np.int64))
    rows: list[Row] = field(default_factory=list)
    samples: dict[int, tuple[Step, Events]] = field(default_factory=dict)

    def add(self, step: Step | None, labelled: Labelled, position: float) -> None:
        """`position` runs from 0 to 1 over the capture. Events that no frame is near have no `step`."""
        events = labelled.events
        assert events.label is not None
        counts = np.bincount(events.label, minlength=UNKNOWN + 1)
        self.counts += counts
        if step is None or not len(events):
            return
        self.rows.append(Row(step, len(events), int(counts[UNKNOWN]), labelled.residual))
        slot, camera = int(position * _PICTURES), self.rig.camera
        most = int(_PICTURE_EVENTS * camera.width * camera.height)
        if slot not in self.samples or len(self.samples[slot][1]) < min(most, len(events) / 2):
            self.samples[slot] = step, events[np.arange(min(most, len(events)))]

    @property
    def rig(self) -> EventCamera:
        return self.calibration.rig

    @property
    def offset_us(self) -> int | None:
        return self.calibration.offset_us

    @property
    def events(self) -> int:
        return int(self.counts.sum())

    @property
    def unknown_share(self) -> float:
        return int(self.counts[UNKNOWN]) / max(self.events, 1)

    @property
    def residual(self) -> float:
        return _median([row.residual for row in self.rows])


def suggest(
    capture: Capture, cameras: list[CameraReview], method: Method
) -> tuple[list[Suggestion], list[Suggestion]]:
    """The frames most worth annotating, and the annotated ones most worth correcting."""
    rows, annotated = [row for camera in cameras for row in camera.rows], set(capture.annotated)
    frames, masks = [row.step.frame for row in rows], [method.mask_of(row.step) for row in rows]
    unmasked = [one for one in _by_frame(rows, frames) if one.frame not in annotated]
    drawn = [one for one in _by_frame(rows, masks) if np.isfinite(one.residual)]
    # A pixel of misalignment costs about as many labels as a tenth left unknown.
    unmasked.sort(key=lambda frame: -frame.unknown_share - 0.1 * np.nan_to_num(frame.residual))
    drawn.sort(key=lambda frame: -frame.residual)
    return _spaced(unmasked, len(capture.t) // (4 * _SUGGESTIONS) + 2), _spaced(drawn, 0)


def _by_frame(rows: list[Row], frames: list[int]) -> list[Suggestion]:
    groups: dict[int, list[Row]] = {}
    for frame, row in zip(frames, rows, strict=True):
        groups.setdefault(frame, []).append(row)
    return [
        Suggestion(
            frame,
            sum(row.unknown for row in group) / sum(row.events for row in group),
            _median([row.residual for row in group]),
        )
        for frame, group in groups.items()
    ]


def _spaced(ranked: list[Suggestion], gap: int) -> list[Suggestion]:
    """The first few that are more than `gap` frames apart, as one annotation also serves its neighbours."""
    chosen: list[Suggestion] = []
    for candidate in ranked:
        if len(chosen) < _SUGGESTIONS and all(abs(candidate.frame - other.frame) > gap for other in chosen):
            chosen.append(candidate)
    return chosen


def _median(values: list[float]) -> float:
    finite = [value for value in values if np.isfinite(value)]
    return float(np.median(finite)) if finite else np.nan
