"""Boxes on a table, ray-traced exactly and independently of the simulator, as a small capture."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from evseg.core.capture import Capture, EventCamera, Trajectory
from evseg.core.events import Events
from evseg.core.geometry.cameras import Camera
from evseg.core.recording import Recording
from evseg.core.streams import MemoryTable

COLOUR = Camera(320, 240, 300, 302, 161, 118)
LENSES = {
    "radtan": Camera(160, 120, 150, 151, 82, 58, (-0.3, 0.1, 1e-3, -1e-3, 0.02)),
    "equidistant": Camera(160, 120, 150.0, 151.0, 82.0, 58.0, (-0.05, 0.02, 0, 0), "equidistant"),
}
BOXES = {1: ((-0.16, -0.08, 0), (-0.04, 0.03, 0.07)), 2: ((0.04, -0.02, 0), (0.13, 0.11, 0.04))}
START, FRAME_US, FRAMES = 1_700_000_000_000_000, 40_000, 11


def pose(degrees=(0, 0, 0), shift=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift
    return matrix


MOUNT = pose((0, -5, 2), (0.1, 0.01, 0))  # the event camera, in the colour camera's frame


def colour_pose(t):
    seconds = (t - START) / 1e6 - 0.2
    return pose((180, 0, 40 * seconds), (0.4 * seconds, 0.5 * seconds**2, 0.6))


@cache
def rays(camera):
    return np.dstack([camera.rays(), np.ones((camera.height, camera.width))])


def trace(camera, to_world, slide=0.0):
    """Brightness, depth and id. Box 2 is `slide` metres along y."""
    origin, directions = to_world[:3, 3], rays(camera) @ to_world[:3, :3].T
    depth, ids = -origin[2] / directions[..., 2], np.zeros(directions.shape[:2], np.uint8)
    for number, corners in BOXES.items():
        with np.errstate(divide="ignore"):
            low, high = ((np.add(c, (0, slide * (number == 2), 0)) - origin) / directions for c in corners)
        near, far = np.moveaxis(np.minimum(low, high), -1, 0), np.moveaxis(np.maximum(low, high), -1, 0)
        enters = np.maximum(np.maximum(near[0], near[1]), near[2])
        hit = (enters < np.minimum(np.minimum(far[0], far[1]), far[2])) & (enters < depth)
        depth[hit], ids[hit] = enters[hit], number
    x, y, z = np.moveaxis(origin + depth[..., None] * directions, -1, 0).astype(np.float32)
    pattern = np.sin(70 * x + 9 * np.sin(11 * y) + 50 * z) * np.sin(55 * (y - slide * (ids == 2)))
    brightness = np.take([0.35, 0.75, 0.12], ids) * (1 + np.where(ids, 0.3, 0.15) * pattern)
    return brightness, depth.astype(np.float32), ids


@dataclass
class Scene:
    capture: Capture
    truth: Events


@cache
def film(lens="radtan", sliding=0.0):
    """With every mask, true poses and one clock. Box 2 moves at `sliding` m/s."""
    t = START + FRAME_US * np.arange(FRAMES)
    views = [trace(COLOUR, colour_pose(time), sliding * (time - START) / 1e6) for time in t]
    colours = [np.dstack([255 * brightness] * 3).astype(np.uint8) for brightness, _, _ in views]
    _, depths, masks = zip(*views, strict=True)
    truth = _events(LENSES[lens], sliding)
    recording = Recording(Path("events/cam1.h5"), 160, 120, MemoryTable(truth))
    rig = EventCamera("cam1", LENSES[lens], np.linalg.inv(MOUNT), recording)
    trajectory = Trajectory(t, np.array([colour_pose(time) for time in t]))
    capture = Capture(
        Path("boxes"), COLOUR, t, colours, depths, masks, tuple(range(FRAMES)), (rig,), trajectory
    )
    return Scene(capture, truth)


def _events(camera, sliding):
    """A pixel fires when its brightness has changed enough, and takes the nearer surface that it saw."""
    parts, before = [], None
    for t in range(START, START + FRAME_US * (FRAMES - 1) + 1, 2500):
        brightness, depth, ids = trace(camera, colour_pose(t) @ MOUNT, sliding * (t - START) / 1e6)
        if before is None:
            level = np.log(brightness)
        else:
            change = np.log(brightness) - level
            y, x = np.nonzero(fired := np.abs(change) > 0.2)
            level[fired] += change[fired]
            nearer = depth <= before[0]
            label, z = np.where(nearer, ids, before[1])[fired], np.minimum(depth, before[0])[fired]
            parts.append(Events(x, y, np.full(len(x), t - 1250), change[fired] > 0, label, depth=z))
        before = depth, ids
    return Events.concatenate(parts)


def iou(truth, label, number):
    return np.sum((truth == number) & (label == number)) / np.sum((truth == number) | (label == number))
