"""A capture of four frames: two boxes above a table, seen by a colour camera and two event cameras."""

import numpy as np
from scipy.spatial.transform import Rotation

from evseg.core.events import Events
from evseg.core.geometry.cameras import Camera
from evseg.formats.capture.calibration import RigCamera
from evseg.formats.capture.writer import CaptureWriter

WIDTH, HEIGHT = 64, 48
TIMES = 1_700_000_000_123_456 + 33_333 * np.arange(4)


def rigid(degrees, translation):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), translation
    return matrix


RIG = [
    RigCamera("cam0", Camera(WIDTH, HEIGHT, 60, 61, 32, 24)),
    RigCamera(
        "cam1", Camera(40, 30, 35, 36, 20, 15, (-0.2, 0.05, 1e-5, 0, 0.01)), rigid((0, -5, 1), (0.08, 0, 0))
    ),
    RigCamera(
        "cam2", Camera(40, 30, 34, 34, 19, 14, (0.1, 0, 0, 0), "equidistant"), rigid((2, 5, 0), (-0.1, 0, 0))
    ),
]
POSES = [rigid((10, 20, 30 + frame), (0.01 * frame, 0.2, 0.3)) for frame in range(4)]


def mask(frame):
    """Object 1 has left the view in the last frame."""
    ids = np.zeros((HEIGHT, WIDTH), np.uint8)
    ids[8:24, 10 + frame : 26 + frame] = frame < 3
    ids[26:40, 36:56] = 2
    return ids


def depth(frame):
    return np.where(mask(frame), 0.6, 0.8).astype(np.float32)


def colour(frame):
    return np.array([(200, 90, 10), (20, 30, 40), (90, 160, 250)], np.uint8)[mask(frame)]


def events(seed=1, count=500):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.integers(TIMES[0], TIMES[-1], count))
    return Events(rng.integers(0, 40, count), rng.integers(0, 30, count), t, rng.integers(0, 2, count))


def write_capture(folder, masks=True):
    with CaptureWriter(folder, RIG) as writer:
        for frame, t in enumerate(TIMES):
            writer.add_frame(t, colour(frame), depth(frame), mask(frame) if masks else None)
            writer.add_pose(t, POSES[frame])
        for number in (1, 2):
            writer.add_events(f"cam{number}", events(number))
    return folder
