"""A capture is labelled in steps: short spans of time that do not depend on each other."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from evseg.core.capture import EventCamera
from evseg.core.events import Events

_LONE_FRAME_US = 60_000  # The interval of a capture that has one frame.
_VAGUE_US = 5000  # A clock offset is shown with its standard error when that is larger.


@dataclass(frozen=True)
class Step:
    """The span [start, end) of the frame clock, and the frame that stands for it."""

    start: int
    end: int
    frame: int

    @property
    def middle(self) -> int:
        return (self.start + self.end) // 2


@dataclass(frozen=True, eq=False)
class Labelled:
    """One camera's events of one step. `residual` is their typical distance from the edges, in pixels."""

    events: Events
    residual: float = np.nan


@dataclass(frozen=True, eq=False)
class Calibration:
    """The `rig` that labelling used, and by how many `degrees` and `metres` it differs from the given one.

    `offset_us` is how far its clock is ahead of the frames', if estimated, give or take `deviation_us`.
    """

    rig: EventCamera
    offset_us: int | None = None
    deviation_us: float = 0.0
    degrees: float = 0.0
    metres: float = 0.0

    @property
    def clock(self) -> str:
        if self.offset_us is None:
            return "not estimated"
        error = f" ± {self.deviation_us / 1000:.0f}" if self.deviation_us > _VAGUE_US else ""
        return f"{self.offset_us / 1000:+.1f}{error} ms"

    @property
    def extrinsics(self) -> str:
        return (
            f"corrected by {self.degrees:.2f}° and {1000 * self.metres:.1f} mm"
            if self.degrees
            else "as given"
        )

    def __str__(self) -> str:
        return f"clock offset {self.clock}, extrinsics {self.extrinsics}"


class Method(Protocol):
    """There is one of the `calibrations` for each event camera. `notes` go into the report."""

    steps: list[Step]
    calibrations: list[Calibration]
    notes: list[str]

    def mask_of(self, step: Step) -> int:
        """The annotated frame that the step's labels mainly come from."""
        ...

    def label(self, step: Step, batches: list[Events]) -> list[Labelled]:
        """The step's events of each camera, labelled. Steps may run at once, in several threads."""
        ...


def frame_interval(t: np.ndarray) -> int:
    return int(np.median(np.diff(t))) if len(t) > 1 else _LONE_FRAME_US


def frame_steps(t: np.ndarray) -> list[Step]:
    """From each frame to the next."""
    ends = [*t[1:].tolist(), int(t[-1]) + frame_interval(t)]
    return [Step(int(start), end, frame) for frame, (start, end) in enumerate(zip(t, ends, strict=True))]


def centred_steps(t: np.ndarray, length: int, reach: int) -> list[Step]:
    """Steps of about `length` µs around the frames, over all time within `reach` of one."""
    centres = [0]
    for frame in range(1, len(t)):
        if t[frame] - t[centres[-1]] >= 0.75 * length or frame == len(t) - 1:
            centres.append(frame)
    middles = (t[centres][1:] + t[centres][:-1]) // 2
    starts = np.maximum(np.append(t[0] - reach, middles), t[centres] - reach - length)
    ends = np.minimum(np.append(middles, t[-1] + reach), t[centres] + reach + length)
    steps = []
    for frame, start, end in zip(centres, starts.tolist(), ends.tolist(), strict=True):
        cuts = np.linspace(0, end - start, 1 + max(1, round((end - start) / length / 1.2))).astype(int)
        steps += [Step(start + int(a), start + int(b), frame) for a, b in pairwise(cuts)]
    return steps
