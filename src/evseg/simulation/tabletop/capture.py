"""A scene as ESD's rig would capture it, with the true labels of its events kept apart."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from evseg.formats.capture.calibration import RigCamera
from evseg.formats.capture.writer import CaptureWriter
from evseg.formats.stored import RecordingWriter
from evseg.simulation.noise import noise
from evseg.simulation.tabletop import rig
from evseg.simulation.tabletop.record import photograph, play
from evseg.simulation.tabletop.render import render
from evseg.simulation.tabletop.setups import Setup

START_US = 1_000_000
"""When the frames' clock starts. It leaves room for an event clock that runs behind."""
FRAME_US, POSE_US = 33_333, 8000


@dataclass(frozen=True)
class CaptureSettings:
    clock_offset_us: int = 0
    """What the event cameras' clock reads, less what the frames' clock reads."""
    poses: bool = True
    annotate_every: int = 1


def write_capture(
    folder: Path, truth: Path, setup: Setup, duration_us: int, settings: CaptureSettings, rng: Generator
) -> None:
    """`truth` gets cam1.h5 and cam2.h5: the capture's events, in order, with labels and depths."""
    scene, shift = setup.scene(), START_US + settings.clock_offset_us
    conditions = setup.conditions | {"clock_offset_us": settings.clock_offset_us}
    members = [
        RigCamera(name, camera, np.linalg.inv(mount)) for name, (camera, mount) in rig.EVENT_CAMERAS.items()
    ]
    truth.mkdir(parents=True)
    with CaptureWriter(folder, [RigCamera("cam0", rig.COLOUR), *members]) as writer:
        colour = replace(setup, camera=rig.COLOUR, mount=None)
        for index, t in enumerate(range(0, duration_us + 1, FRAME_US)):
            view = render(scene, rig.COLOUR, colour.pose(t), t)
            assert view.depth is not None
            mask = None if index % settings.annotate_every else view.label
            writer.add_frame(START_US + t, photograph(colour, scene, t, rng), _measure(view.depth, rng), mask)
        for t in range(-2 * POSE_US, duration_us + 3 * POSE_US, POSE_US) if settings.poses else ():
            writer.add_pose(START_US + t, colour.pose(t))
        for name, (camera, mount) in rig.EVENT_CAMERAS.items():
            path, watching = truth / f"{name}.h5", replace(setup, camera=camera, mount=mount, step=0.5)
            with RecordingWriter(
                path, camera.width, camera.height, setup.classes, conditions, camera
            ) as answers:
                for _, events in play(watching, scene, duration_us, rng):
                    stamped = replace(events, t=events.t + shift)
                    writer.add_events(name, stamped)
                    answers.add_events(stamped)


def _measure(depth: np.ndarray, rng: Generator) -> np.ndarray:
    """Depth as a stereo sensor gives it: noise that grows with its square, and holes.

    The holes lie in patches, along steep edges, and in the stereo shadow to the left of near objects.
    """
    height, width = depth.shape
    error = 0.002 * noise(rng, width, height, 6) + 0.001 * rng.standard_normal(depth.shape, np.float32)
    step = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    patches = noise(rng, width, height, 12)
    shaded = depth - cv2.erode(depth, np.ones((1, 5), np.uint8), anchor=(0, 0)) > 0.04
    holes = (patches > 2.1) | ((step > 0.015) & (patches < -0.4)) | shaded
    return np.where(holes, 0, depth + error * depth**2)
