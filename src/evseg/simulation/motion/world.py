"""A 3D world over time: textured parts, a camera, and what the camera sees."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from evseg.simulation.motion.paths import Curve
from evseg.simulation.motion.raster import rasterise

_BRIGHTEST = 2.0  # in log intensity


@dataclass(frozen=True, eq=False)
class Lens:
    """A pinhole with barrel distortion by the division model, and a Gaussian blur of `blur` pixels."""

    width: int
    height: int
    focal: float
    barrel: float = 0.0
    """By how much the corners are squeezed, as a share."""
    blur: float = 0.0

    @cached_property
    def centre(self) -> np.ndarray:
        return np.array([self.width - 1, self.height - 1]) / 2

    @cached_property
    def matrix(self) -> np.ndarray:
        """[4, 4]: from the camera's frame to homogeneous pixels of the undistorted image."""
        matrix = np.diag([self.focal, self.focal, 1.0, 1.0])
        matrix[:2, 2] = self.centre
        return matrix

    @cached_property
    def undistorted(self) -> np.ndarray:
        """[H, W, 2]: where each pixel lies in the undistorted image, whose corners are the sensor's."""
        offset = np.dstack(np.meshgrid(np.arange(self.width), np.arange(self.height))) - self.centre
        scale = (1 - self.barrel) / (1 - self.barrel * self._radius_squared(offset))
        return (self.centre + offset * scale).astype(np.float32)

    def distort(self, points: np.ndarray) -> np.ndarray:
        """The sensor's pixels for points [..., 2] of the undistorted image."""
        offset = (points - self.centre) / (1 - self.barrel)
        return self.centre + 2 * offset / (1 + np.sqrt(1 + 4 * self.barrel * self._radius_squared(offset)))

    def resample(self, image: np.ndarray, interpolation: int) -> np.ndarray:
        """An undistorted image as the sensor sees it."""
        if not self.barrel:
            return image
        return cv2.remap(image, self.undistorted, None, interpolation, borderMode=cv2.BORDER_REPLICATE)

    def _radius_squared(self, offset: np.ndarray) -> np.ndarray:
        return (offset**2).sum(axis=-1, keepdims=True) / (self.centre**2).sum()


@dataclass(frozen=True, eq=False)
class Picture:
    """What the camera sees at an instant: linear intensity, and the number of the part at each pixel."""

    intensity: np.ndarray
    part: np.ndarray
    inverse_depth: np.ndarray
    """Of the undistorted image."""


@dataclass(frozen=True, eq=False)
class World:
    """P parts, of which those in `paths` move. Poses map a part's unit shape, or the camera, to the world."""

    lens: Lens
    camera: Curve
    poses: np.ndarray
    """[P, 4, 4], for the parts that stay."""
    paths: dict[int, Curve]
    materials: np.ndarray
    textures: np.ndarray
    instances: np.ndarray
    """[P]: the moving thing that each part belongs to, from 1, or 0."""
    flicker: np.ndarray
    """[P]: the amplitude of each part's flicker, in log intensity."""
    flicker_hz: float = 100.0
    distance: float = 1.0
    """The depth of a typical still thing."""

    def poses_at(self, t: np.ndarray) -> np.ndarray:
        """[T, P, 4, 4]."""
        poses = np.repeat(self.poses[None], len(t), axis=0)
        for part, path in self.paths.items():
            poses[:, part] = path(t)
        return poses

    def projections_at(self, t: np.ndarray) -> np.ndarray:
        """[T, 4, 4]: from the world to homogeneous pixels."""
        return self.lens.matrix @ np.linalg.inv(self.camera(t))

    def transforms_at(self, t: np.ndarray) -> np.ndarray:
        """[T, P, 4, 4]: from each part's unit shape to homogeneous pixels."""
        return self.projections_at(t)[:, None] @ self.poses_at(t)

    def render(self, t: float, transforms: np.ndarray) -> Picture:
        """`transforms` are those at `t`, which are cheaper to compute for many times at once."""
        lens, glow = self.lens, self.flicker * np.sin(2 * np.pi * self.flicker_hz * t)
        image, inverse_depth, part = rasterise(
            transforms, self.materials, glow, self.textures, lens.width, lens.height
        )
        intensity = lens.resample(np.exp(np.minimum(image, _BRIGHTEST, out=image)), cv2.INTER_LINEAR)
        if lens.blur:
            intensity = cv2.GaussianBlur(intensity, (3, 3), lens.blur)
        return Picture(intensity, lens.resample(part, cv2.INTER_NEAREST), inverse_depth)

    def flow(self, picture: Picture, t: float, earlier: float) -> np.ndarray:
        """[H, W, 2]: how many pixels the point that each pixel shows at `t` has moved since `earlier`."""
        lens, (before, now) = self.lens, self.transforms_at(np.array([earlier, t]))
        inverse_depth = lens.resample(picture.inverse_depth, cv2.INTER_NEAREST)
        points = np.dstack([lens.undistorted, np.ones_like(inverse_depth), inverse_depth])
        origins = np.einsum("yxij,yxj->yxi", (before @ np.linalg.inv(now))[picture.part], points)
        return (lens.distort(lens.undistorted) - lens.distort(project(origins))).astype(np.float32)


def project(points: np.ndarray) -> np.ndarray:
    """Pixels [..., 2] from homogeneous ones. What lies behind the camera lands far outside the image."""
    return points[..., :2] / np.maximum(points[..., 2:3], 1e-6)
