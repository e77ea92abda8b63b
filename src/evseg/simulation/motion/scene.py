"""Drawing a random world: a place, a camera, still clutter and moving things."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evseg.simulation.motion import textures, things
from evseg.simulation.motion.cameras import STYLES, camera_path
from evseg.simulation.motion.paths import Curve, constant, direction, pose, shuttle, stop_and_go, wander
from evseg.simulation.motion.raster import CARD, MATERIAL, OPAQUE
from evseg.simulation.motion.room import VERTICAL, Room
from evseg.simulation.motion.things import Part
from evseg.simulation.motion.world import Lens, World
from evseg.simulation.sensor import log_uniform

PLACES = {"room": 0.56, "table": 0.14, "wall": 0.16, "street": 0.14}
"""With their shares. A wall is bare but for a few flat shapes, which tempts a model to call them moving."""
_STYLE_SHARES = {  # in the order of STYLES
    "room": (0.27, 0.38, 0.08, 0.08, 0.12, 0.07),
    "table": (0.2, 0.5, 0.08, 0.1, 0.12, 0),
    "wall": (0.1, 0.35, 0.25, 0.2, 0.1, 0),
    "street": (0.3, 0.15, 0.05, 0.02, 0.03, 0.45),
}
_MOVER_SHARES = (0.17, 0.33, 0.24, 0.13, 0.07, 0.04, 0.02)  # of scenes with 0, 1, 2... moving things
_SHAPES = (
    things.lump,
    things.ball,
    things.rod,
    things.creature,
    things.person,
    things.vehicle,
    things.sparks,
)
_STILL_SHAPES = (0.62, 0.1, 0.18, 0.03, 0.03, 0.04, 0)
_MOVING_SHAPES = (0.27, 0.23, 0.03, 0.1, 0.2, 0.16, 0.01)
_SHAPES_BEFORE_RESTING_CAMERAS = (0.18, 0.12, 0.03, 0.1, 0.36, 0.14, 0.07)
_UPRIGHT = (things.person, things.vehicle)

_PATTERNS, _SILHOUETTES = 7, 4
_MESH = _PATTERNS + _SILHOUETTES
_MID_GREY = -1.4  # in log intensity
_USUAL_SIDES = (128, 300)  # Sizes and speeds in pixels are for these sensors, and are scaled for others.
_USUAL_AREA = 256 * 192
_FARTHEST_FOCUS = 14  # metres: beyond this, things hardly show how the camera travels
_FACING = [pose((0, np.pi / 2, 0)), pose((np.pi / 2, 0, 0)), pose()]  # a card turned to face each axis

Maker = Callable[[Generator], list[Part]]


@dataclass(frozen=True, eq=False)
class _Placed:
    """A part in the world. Those with the largest `depth` are drawn first."""

    depth: float
    material: tuple
    pose: np.ndarray
    path: Curve | None = None
    instance: int = 0
    flicker: float = 0.0


def random_world(
    rng: Generator,
    width: int,
    height: int,
    seconds: float,
    *,
    place: str | None = None,
    style: str | None = None,
    movers: int | None = None,
) -> World:
    """A world that stays interesting for `seconds`. What is not given is drawn at random."""
    place = place or str(rng.choice(list(PLACES), p=list(PLACES.values())))
    style = style or str(rng.choice(STYLES, p=_STYLE_SHARES[place]))
    if movers is None:
        movers = int(rng.choice(len(_MOVER_SHARES), p=_MOVER_SHARES))
        if style == "resting":
            movers = max(movers, int(rng.random() < 0.8))
        elif place == "wall" and rng.random() < 0.4:
            movers = 0
    return _Builder(rng, width, height, seconds, place, style).build(movers)


def _draw_thing(rng: Generator, moves: bool, resting: bool) -> tuple[Maker, float]:
    """A kind of thing, and its radius in pixels."""
    shares = _STILL_SHAPES if not moves else _SHAPES_BEFORE_RESTING_CAMERAS if resting else _MOVING_SHAPES
    make = _SHAPES[rng.choice(len(_SHAPES), p=shares)]
    if make is things.person:
        return make, log_uniform(rng, 22, 300) if moves and resting else log_uniform(rng, 14, 150)
    if make in (things.vehicle, things.sparks):
        return make, log_uniform(rng, 12, 90)
    pixels = log_uniform(rng, 4, 32) if rng.random() < 0.72 else log_uniform(rng, 20, 70)
    return make, 0.7 * pixels if make is things.ball else pixels


def _silhouette(rng: Generator) -> int:
    """A row of the textures."""
    return _PATTERNS + int(rng.integers(_SILHOUETTES))


class _Builder:
    """Sizes and speeds are drawn in pixels, so that every scene shows things at a useful scale."""

    def __init__(
        self, rng: Generator, width: int, height: int, seconds: float, place: str, style: str
    ) -> None:
        self._rng, self._seconds, self._place, self._style = rng, seconds, place, style
        side = np.sqrt(width * height)
        self._pixel = side / np.clip(side, *_USUAL_SIDES)
        barrel = rng.uniform(0, 0.22) * (rng.random() < 0.55)
        self._lens = Lens(
            width, height, max(width, height) * log_uniform(rng, 0.55, 1.6), barrel, rng.uniform(0.3, 0.8)
        )
        self._contrast, self._bareness = log_uniform(rng, 0.65, 1.5), rng.uniform(0, 0.6)
        self._lamps = 0.2 * (rng.random() < 0.12)
        self._parts: list[_Placed] = []
        self._sightings: list[tuple[np.ndarray, np.ndarray]] = []  # from the camera to each moving thing

        self._room = room = Room.random(rng, place, style)
        self._distance = 0.7 * min(room.to_wall(np.zeros(3), room.viewpoint[:3, 2])[0], _FARTHEST_FOCUS)
        usual = rng.random() < 0.85
        self._speed = self._pixel * (log_uniform(rng, 25, 260) if usual else log_uniform(rng, 10, 800))
        rate = self._speed / self._lens.focal
        self._camera = camera_path(rng, style, room.viewpoint, rate, self._distance, room.leeway, seconds)
        self._times = np.linspace(0, seconds, 9 + int(10 * seconds))
        self._eyes = self._camera(self._times)

    def build(self, movers: int) -> World:
        rng, area = self._rng, self._lens.width * self._lens.height / self._pixel**2
        views = min(1 + self._seconds / 2, 5) * np.sqrt(
            area / _USUAL_AREA
        )  # A longer look needs more to see.
        self._add_walls()
        if self._place == "wall":
            flat, solid = log_uniform(rng, 6, 30), rng.choice([0, 0, 0, 2, 5])
        else:
            flat, solid = log_uniform(rng, 1, 12) - 1, log_uniform(rng, 5, 50)
        poster_size, ink = log_uniform(rng, 7, 24), rng.choice([-1, -1, -1, 1]) * rng.uniform(0.8, 2.4)
        for _ in range(int(flat * views)):
            self._add_poster(poster_size, ink)
        for instance in range(1, movers + 1):
            any(self._add_thing(instance) for _ in range(5))  # until it fits
        for _ in range(int(solid * views)):
            self._add_thing(instance=0)
        if self._place != "wall" and self._style != "driving" and rng.random() < 0.1:
            self._add_net()

        parts = sorted(self._parts, key=lambda part: -part.depth)
        images = [textures.pattern(rng) for _ in range(_PATTERNS)]
        images += [textures.silhouette(rng) for _ in range(_SILHOUETTES)] + [textures.mesh(rng)]
        mains = log_uniform(rng, 0.02, 0.2) * (rng.random() < 0.04)
        return World(
            self._lens,
            self._camera,
            poses=np.stack([part.pose for part in parts]),
            paths={index: part.path for index, part in enumerate(parts) if part.path},
            materials=np.array([part.material for part in parts], MATERIAL),
            textures=textures.mipmaps(images),
            instances=np.array([part.instance for part in parts], np.uint8),
            flicker=np.array([part.flicker + mains for part in parts]),
            flicker_hz=rng.choice([100, 120, log_uniform(rng, 12, 100)]),
            distance=self._distance,
        )

    def _sight_line(self, spread: float) -> tuple[int, np.ndarray, np.ndarray]:
        """A random moment, the camera's position then, and the ray of depth 1 through a random pixel."""
        moment, lens = int(self._rng.integers(len(self._times))), self._lens
        x, y = self._rng.uniform(-spread, spread, 2) * lens.centre / lens.focal
        return moment, self._eyes[moment, :3, 3], self._eyes[moment, :3, :3] @ (x, y, 1)

    def _material(
        self, shape: int, radii: np.ndarray, depth: float, level: float, contrast: float | None = None,
        cutout: int = OPAQUE, repeats: float = 1,
    ) -> tuple:  # fmt: skip
        """A row of MATERIAL, for a part whose pattern has about a texel to a pixel at `depth`."""
        rng = self._rng
        if contrast is None:
            bare = rng.random() < self._bareness
            contrast = log_uniform(rng, 0.02, 0.2) if bare else log_uniform(rng, 0.45, 1.5)
        texels = radii * self._lens.focal / depth / self._pixel * log_uniform(rng, 0.6, 2.6)
        pattern, offset, shading = (
            rng.integers(_PATTERNS),
            rng.uniform(0, textures.SIDE),
            rng.normal(0, 0.25, 3),
        )
        level = _MID_GREY + self._contrast * level
        return shape, pattern, self._contrast * contrast, level, shading, texels, offset, cutout, repeats

    def _add_walls(self) -> None:
        rng, middle, half = (
            self._rng,
            (self._room.low + self._room.high) / 2,
            (self._room.high - self._room.low) / 2,
        )
        for axis, facing in enumerate(_FACING):
            for corner in (self._room.low, self._room.high):
                radii = np.abs(facing[:3, :3].T @ half) * (1, 1, 1e-3)
                placed = pose(position=np.where(np.arange(3) == axis, corner, middle)) @ facing
                depth = np.clip(abs(corner[axis]), self._distance, 3 * self._distance)
                bare = self._place == "wall" and rng.random() < 0.8
                contrast = log_uniform(rng, 0.005, 0.1) if bare else None
                material = self._material(CARD, radii, depth, rng.normal(0.3 * bare, 0.4), contrast)
                self._parts.append(_Placed(np.inf, material, placed @ np.diag([*radii, 1])))

    def _add_poster(self, pixels: float, ink: float) -> None:
        """Something flat on a wall or the floor. Those on a bare wall are alike, and mostly plain."""
        rng, alike = self._rng, self._place == "wall"
        _, eye, ray = self._sight_line(1.15)
        depth, axis = self._room.to_wall(eye, ray)
        pixels = pixels * rng.lognormal(0, 0.25) if alike else log_uniform(rng, 5, 50)
        radii = pixels * self._pixel * depth / self._lens.focal * rng.lognormal(0, 0.25, 3) * (1, 1, 1e-3)
        cutout = _silhouette(rng) if rng.random() < (0.85 if alike else 0.3) else OPAQUE
        plain = alike and ink < -1.2
        level = ink + rng.normal(0, 0.15) if alike else rng.normal(0, 0.8)
        material = self._material(CARD, radii, depth, level, 0 if plain else None, cutout)
        placed = pose(position=eye + ray * depth) @ _FACING[axis]
        if alike or rng.random() < 0.2:
            placed = placed @ pose((0, 0, rng.uniform(0, 2 * np.pi)))
        self._parts.append(_Placed(1e6, material, placed @ np.diag([*radii, 1])))

    def _add_net(self) -> None:
        """A net, a fence or a blind in front of most things."""
        rng, eye = self._rng, self._eyes[len(self._eyes) // 2]
        depth = self._distance * rng.uniform(0.35, 1)
        pixels, cell = self._lens.width * log_uniform(rng, 0.4, 3), self._pixel * log_uniform(rng, 4, 28)
        radii = pixels * depth / self._lens.focal * np.array([1, rng.uniform(0.6, 1.4), 1e-3])
        level = rng.choice([-1, 1]) * rng.uniform(0.7, 2)
        material = self._material(CARD, radii, depth, level, 0, _MESH, 2 * pixels / cell)
        placed = eye @ pose(rng.normal(0, 0.25, 3), (*rng.normal(0, 0.2 * depth, 2), depth))
        self._parts.append(_Placed(0, material, placed @ np.diag([*radii, 1])))

    def _add_thing(self, instance: int) -> bool:
        """Puts a thing where the camera looks at some time. Returns False if it is in the way."""
        rng, resting = self._rng, self._style == "resting"
        moment, eye, ray = self._sight_line(0.75 if instance else 1.15)
        make, pixels = _draw_thing(rng, moves=instance > 0, resting=resting)
        wall, axis = self._room.to_wall(eye, ray)
        standing = axis == VERTICAL and ray[1] > 0 and make is not things.sparks and rng.random() < 0.7
        by_wall = standing or (not instance and rng.random() < 0.3)  # A moving thing would vanish into it.
        depth = wall * (rng.uniform(0.85, 1) if by_wall else rng.uniform(0.3, 0.9))
        depth = min(depth, log_uniform(rng, 8, 60))
        metres = self._pixel * depth / self._lens.focal  # that a pixel spans there
        size, position = pixels * metres, eye + ray * depth
        position[1] = min(position[1], self._room.floor - size * (0.5 if make is things.vehicle else 0.8))
        if make is things.person and pixels > 100:  # A close-up shows the head and shoulders.
            position[1] = (eye + ray * depth)[1] + 0.6 * size
        upright = make in _UPRIGHT or rng.random() < 0.6
        heading = rng.uniform(0, 2 * np.pi) * (make in _UPRIGHT or rng.random() < 0.6)
        attitude = pose((0, heading, 0) if upright else rng.normal(0, 1.5, 3)) @ np.diag(
            [size, size, size, 1]
        )

        clock, track = constant(0.0), constant(pose(position=position))
        if instance:
            clock, track = self._motion(moment, position, metres, pixels, make, standing, heading)
        gaps = np.linalg.norm(track(self._times)[:, :3, 3] - self._eyes[:, :3, 3], axis=1)
        if gaps.min() < max(size * (0.7 if make is things.person else 1.6), 0.2 * self._distance):
            return False
        if instance:
            self._sightings.append((eye, position))
        elif self._hides_mover(position, size) and rng.random() < 0.85:
            return False

        glows = make is things.sparks or rng.random() < 0.03
        level = 3 if glows else rng.choice([-1, 1]) * rng.uniform(0.2, 1.3)
        flicker = log_uniform(rng, 0.1, 1) if not instance and rng.random() < self._lamps else 0
        for part in make(rng):
            cutout = _silhouette(rng) if part.shape == CARD else OPAQUE
            radii = size * np.asarray(part.radii)
            material = self._material(part.shape, radii, depth, level + rng.normal(0, 0.5), cutout=cutout)

            def path(t: np.ndarray, part: Part = part) -> np.ndarray:
                return track(t) @ attitude @ part.transform(clock(t))

            first = np.eye(4) if instance else path(self._times[:1])[0]
            self._parts.append(_Placed(depth, material, first, path if instance else None, instance, flicker))
        return True

    def _hides_mover(self, position: np.ndarray, size: float) -> bool:
        for eye, mover in self._sightings:
            share = np.clip((position - eye) @ (mover - eye) / np.square(mover - eye).sum(), 0, 1)
            if np.linalg.norm(eye + share * (mover - eye) - position) < 1.3 * size:
                return True
        return False

    def _motion(
        self, moment: int, position: np.ndarray, metres: float, pixels: float, make: Maker, standing: bool,
        heading: float,
    ) -> tuple[Curve, Curve]:  # fmt: skip
        """A moving thing's own clock, and its poses, which pass through `position` at the given moment."""
        rng, anchor, eye = self._rng, self._times[moment], self._eyes[moment]
        clock = stop_and_go(rng, self._seconds, anchor) if rng.random() < 0.15 else lambda t: t - anchor
        if self._style == "resting":
            speed = log_uniform(rng, 15, 350) if rng.random() < 0.8 else log_uniform(rng, 5, 2500)
        else:
            speed = np.clip(self._speed / self._pixel * log_uniform(rng, 0.3, 6), 14, 1500)
        if make is things.person:
            speed = min(speed, 6 * pixels, 6e4 / pixels)
            if self._style == "resting" and rng.random() < 0.5:  # The limbs are far faster than the body.
                speed = log_uniform(rng, 3, 40)
        if make in _UPRIGHT and rng.random() < 0.8:
            course = np.array([np.cos(heading), 0, -np.sin(heading)])
        else:
            course = direction(rng, (1, 0, 1)) if standing else eye[:3, :3] @ direction(rng, (1, 0.8, 0.5))
        reach = metres * self._lens.width / self._pixel * rng.uniform(0.3, 0.9)
        travel = shuttle(course * speed * metres, reach)
        swerve = wander(
            rng, speed * metres * rng.random() ** 2 * np.array([0.6, 0.6 * (not standing), 0.4]), 0.3, 2.5
        )
        turning = min(speed / pixels, 12) * rng.random() ** 2
        axes = (
            np.array([0, 0.4, 0])
            if make in _UPRIGHT or (standing and make is not things.ball)
            else np.ones(3)
        )
        spin = wander(rng, turning * axes, 0.05, 0.8)
        followed = self._style != "resting" and rng.random() < 0.1
        to_eye = np.linalg.inv(eye)

        def track(t: np.ndarray) -> np.ndarray:
            own = clock(t)
            shift = travel(own) + swerve(own)
            if followed:  # The camera keeps it in view, so on the sensor it is slower than the room.
                return self._camera(t) @ to_eye @ pose(spin(own), position + 0.15 * shift)
            return pose(spin(own), position + shift)

        return clock, track
