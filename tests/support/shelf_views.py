"""Real RGB-D views of a shelf with masks, by Zeng et al., and how well a mask carries between them."""

from dataclasses import dataclass

import cv2
import numpy as np

from evseg.core.geometry.cameras import Camera, back_project, in_image, project
from evseg.core.geometry.poses import invert, transform
from evseg.labelling.rays.view import draw
from evseg.labelling.surfaces.depth import SAME_SURFACE
from evseg.labelling.surfaces.surfels import Surface


@dataclass
class Shelf:
    camera: Camera
    poses: np.ndarray
    nearness: list
    masks: list


@dataclass
class Agreement:
    """Shares of carried object pixels that meet their own id in the other view's mask."""

    metres: float
    plain: float  # pixels with a measured depth, simply reprojected
    measured: float  # the same pixels, with repaired depth and a depth test
    filled: float  # all object pixels drawn, most of which had no depth


def read_shelf(folder):
    lines = (folder / "cam.info.txt").read_text().splitlines()
    numbers = np.array(" ".join(line for line in lines if not line.startswith("#")).split(), float)
    poses = numbers[50:].reshape(-1, 4, 4)
    names = [f"frame-{frame:06}" for frame in range(len(poses))]
    raw = [cv2.imread(str(folder / f"{name}.depth.png"), cv2.IMREAD_UNCHANGED) for name in names]
    nearness = [(d > 0) * np.float32(10_000) / np.maximum(d >> 3 | d << 13, 1) for d in raw]
    masks = [cv2.imread(str(folder / f"segm/{name}.segm.png"), cv2.IMREAD_UNCHANGED) for name in names]
    return Shelf(Camera(640, 480, *numbers[[0, 4, 2, 5]]), poses, nearness, masks)


def transfer(shelf, source, target):
    camera, mask, truth = shelf.camera, shelf.masks[source], shelf.masks[target]
    move = invert(shelf.poses[target]) @ shelf.poses[source]
    surface = Surface.lift(camera, shelf.nearness[source], mask)
    view = draw(camera, [surface.squares], move)
    pixels = np.flatnonzero((mask > 0) & (shelf.nearness[source] > 0))

    def carried(nearness, in_front_of):
        points = transform(
            move, back_project(camera, *np.divmod(pixels, camera.width)[::-1], 1 / nearness.take(pixels))
        )
        kept = in_image(camera, landed := project(camera, points).round())
        x, y = landed[kept].astype(int).T
        visible = in_front_of[y, x] * points[kept, 2] < 1 + SAME_SURFACE
        return (truth[y, x] == mask.take(pixels[kept]))[visible].mean()

    return Agreement(
        np.linalg.norm(move[:3, 3]),
        carried(shelf.nearness[source], np.zeros(mask.shape)),
        carried(surface.nearness, view.nearness),
        (view.ids == truth)[view.ids % 255 > 0].mean(),
    )
