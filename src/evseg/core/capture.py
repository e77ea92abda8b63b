"""What an RGB-D rig with event cameras recorded: the input of labelling."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evseg.core.geometry.cameras import Camera
from evseg.core.recording import ImageSource, Recording


@dataclass(frozen=True, eq=False)
class EventCamera:
    """`from_colour` [4, 4] takes points from the colour camera's frame to this one's, in metres."""

    name: str
    camera: Camera
    from_colour: np.ndarray
    recording: Recording


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Poses [N, 4, 4] of the colour camera (camera to world) at increasing times on the frames' clock."""

    t: np.ndarray
    poses: np.ndarray


@dataclass(frozen=True, eq=False)
class Capture:
    """Images load by frame number.

    `colour` is uint8 RGB. `depth` is float32 metres, aligned to colour, 0 where unknown. `masks` are
    uint8 ids (0 background, 255 unknown) and exist for the `annotated` frames only.
    """

    path: Path
    camera: Camera
    t: np.ndarray
    colour: ImageSource
    depth: ImageSource
    masks: ImageSource
    annotated: tuple[int, ...]
    event_cameras: tuple[EventCamera, ...]
    trajectory: Trajectory | None = None
    classes: tuple[str, ...] = ()
