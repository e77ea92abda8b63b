"""Real RGB-D views of a shelf with masks, by Zeng et al., and how well a mask carries between them."""

from dataclasses import dataclass

import cv2
import numpy as np

from evseg.core.geometry.cameras import Camera, back_project, in_image, project
from evseg.core.geometry.poses import invert, transform
from evseg.labelling.rays.rendering import render
from evseg.labelling.surfaces.depth import SAME_SURFACE
from evseg.labelling.surfaces.surfels import Keyframe


@dataclass
class Shelf:
    camera: Camera
    poses: np.ndarray
    inv_depth: list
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
    inv_depth = [(d > 0) * np.float32(10_000) / np.maximum(d >> 3 | d << 13, 1) for d in raw]
    masks = [cv2.imread(str(folder / f"segm/{name}.segm.png"), cv2.IMREAD_UNCHANGED) for name in names]
    return Shelf(Camera(640, 480, *numbers[[0, 4, 2, 5]]), poses, inv_depth, masks)


def transfer(shelf, source, target):
    camera, mask, truth = shelf.camera, shelf.masks[source], shelf.masks[target]
    move = invert(shelf.poses[target]) @ shelf.poses[source]
    surface = Keyframe.from_depth(camera, shelf.inv_depth[source], mask)
    view = render(camera, [surface.surfels], move)
    pixels = np.flatnonzero((mask > 0) & (shelf.inv_depth[source] > 0))

    def carried(inv_depth, in_front_of):
        points = transform(
            move, back_project(camera, *np.divmod(pixels, camera.width)[::-1], 1 / inv_depth.take(pixels))
        )
        kept = in_image(camera, landed := project(camera, points).round())
        x, y = landed[kept].astype(int).T
        visible = in_front_of[y, x] * points[kept, 2] < 1 + SAME_SURFACE
        return (truth[y, x] == mask.take(pixels[kept]))[visible].mean()

    return Agreement(
        np.linalg.norm(move[:3, 3]),
        carried(shelf.inv_depth[source], np.zeros(mask.shape)),
        carried(surface.inv_depth, view.inv_depth),
        (view.ids == truth)[view.ids % 255 > 0].mean(),
    )
