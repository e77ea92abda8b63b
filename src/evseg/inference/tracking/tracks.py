"""One track: an object's soft mask, its velocity, and the confidence that it exists."""

import math

import cv2
import numpy as np

from evseg.inference.tracking.regions import Region

_MARGIN = 16  # A mask is kept for this many cells beyond each side of the view.
_VIEW = (slice(_MARGIN, -_MARGIN), slice(_MARGIN, -_MARGIN))
_MASK_RATE = 0.4  # The mask is a running mean, in which the newest region has this weight.

_INITIAL_CONFIDENCE, _LOST_BELOW = 0.3, 0.05
_CONFIRMED_ABOVE, _REPORTED_CONFIRMED_ABOVE = (
    0.5,
    0.45,
)  # That takes three hits, or two for a track with an id.
_HIT_RATE = 0.25  # A hit moves the confidence this share of the way to 1.
_PART_HIT_RATE = 0.12  # So does a hit inside another object, since networks often split large ones.
_TENTATIVE_MISS_RATE = 0.5
# While a track is not detected, its confidence decays with one of these time constants.
_CONTRADICTED_S, _MOVING_S, _STATIC_S = 0.3, 0.8, 4.0

_PART = 0.5  # A region with this share of its area inside a track's mask is a part of it.
_MAX_COAST_S = 1.0
_SETTLING_HITS = 3  # A new mask still grows, so its edges tell no more than the slope within a pass.
_CENTROID_NOISE_PX = 3.0
_MIN_SMOOTHING_S, _MAX_SMOOTHING_S = 0.005, 0.25
_SPEED_UNCERTAINTY = 0.3
_MAX_AREA_RATIO = 4
_AREA_DECAY = 0.9


class Track:
    """`region` is how the object was last seen, at `seen_at`, and `offset` how far it has moved since."""

    def __init__(self, region: Region, time: float, cell: int) -> None:
        self.id = 0
        """0 until the track is reported as an object."""
        self.region, self.seen_at, self.born_at, self.origin = region, time, time, region.centre
        self.velocity, self.offset = region.velocity, np.zeros(2)
        self.confidence, self.score, self.hits = _INITIAL_CONFIDENCE, region.score, 1
        self.area = region.area
        """Its recent largest, which is what it would have if no part were hidden."""
        self.rigidity = 0.0
        """How consistently it has moved with the other tracks, as static things do before a camera."""
        self._mask, self._cell = np.pad(region.mask.astype(np.float32), _MARGIN), cell
        self._warped, self._degrees = self._mask, 0.0

    @property
    def confirmed(self) -> bool:
        return self.confidence >= (_REPORTED_CONFIRMED_ABOVE if self.id else _CONFIRMED_ABOVE)

    @property
    def lost(self) -> bool:
        return self.confidence < _LOST_BELOW

    @property
    def static(self) -> bool:
        return self.rigidity > 0.5

    @property
    def position(self) -> np.ndarray:
        return self.region.centre + self.offset

    @property
    def size(self) -> float:
        return math.sqrt(self.area)

    @property
    def presence(self) -> np.ndarray:
        """[h, w]: its soft mask where it is expected now."""
        return self._warped[_VIEW]

    def contains(self, region: Region) -> bool:
        return self.presence[region.mask].sum() > _PART * region.mask.sum()

    def coast(self, time: float) -> np.ndarray:
        """The offset at `time` if it has kept its velocity."""
        return self.velocity * min(time - self.seen_at, _MAX_COAST_S)

    def move_to(self, offset: np.ndarray) -> None:
        self.offset = offset
        warp = cv2.getRotationMatrix2D(self.region.centre / self._cell + _MARGIN, self._degrees, 1)
        warp[:, 2] += offset / self._cell
        self._warped = cv2.warpAffine(self._mask, warp, self._mask.shape[::-1])

    def follow_camera(self, motion: np.ndarray) -> None:
        """`motion` [2, 3] is rigid, and in cells."""
        self._degrees += math.degrees(math.atan2(motion[0, 1], motion[0, 0]))
        self.move_to(motion @ (*self.position, self._cell) - self.region.centre)

    def proximity(self, regions: list[Region], time: float, step: float) -> list[float]:
        """For each region, 1 on the track's path, falling to 0 at the edge of its gate.

        The path runs from where it was last seen to where it is expected, since it may have stopped on the
        way. It may also have bounced during the last `step` seconds, so a region's own velocity leads back.
        """
        # Points are complex numbers here, which Python handles far faster than arrays of two.
        start = complex(*(self.position if self.static else self.region.centre))
        path, travel = complex(*self.coast(time)), math.hypot(*self.velocity) * step

        def closeness(point: complex) -> float:
            along = min(max(((point - start) / (path or 1e-9)).real, 0), 1)
            gate = self.size + travel + _SPEED_UNCERTAINTY * along * abs(path)
            return max(1 - abs(point - start - along * path) / gate, 0)

        def score(region: Region) -> float:
            centre, ratio = complex(*region.centre), region.area / self.area
            emerging, entering = abs(centre - start - path) < self.size, self.region.clipped.any()
            if (ratio > _MAX_AREA_RATIO and not entering) or (ratio < 1 / _MAX_AREA_RATIO and not emerging):
                return 0
            return max(closeness(centre), closeness(centre - complex(*region.velocity) * step))

        return [score(region) for region in regions]

    def hit(self, region: Region, time: float, is_part: bool) -> None:
        elapsed = time - self.seen_at
        displacement = region.displacement_from(self.region, self.offset, elapsed)
        if self.hits < _SETTLING_HITS and region.velocity.any():
            displacement = (displacement + region.velocity * elapsed) / 2
        # Velocity is averaged over the time that the object takes to outrun the noise in its position.
        speed = max(math.hypot(*self.velocity), math.hypot(*displacement) / elapsed, 1e-9)
        smoothing = min(max(_CENTROID_NOISE_PX / speed, _MIN_SMOOTHING_S), _MAX_SMOOTHING_S)
        gain = max(elapsed / (elapsed + smoothing), 1 / self.hits)
        self.velocity = self.velocity + gain * (displacement / elapsed - self.velocity)

        self.hits += 1
        rate = max(_MASK_RATE, 1 / self.hits)
        self._mask, self._degrees = self._warped, 0.0
        self._mask[_VIEW] += rate * (region.mask - self.presence)
        self.area = max(region.area, _AREA_DECAY * self.area)
        self.score += rate * (region.score - self.score)
        self.confidence += (_PART_HIT_RATE if is_part else _HIT_RATE) * (1 - self.confidence)
        self.region, self.seen_at, self.offset = region, time, np.zeros(2)

    def miss(self, elapsed: float, contradicted: bool) -> None:
        """A track is `contradicted` when the network gives its place to another object."""
        if not self.id:
            self.confidence *= 1 - _TENTATIVE_MISS_RATE
        elif contradicted and self.confirmed:
            self.confidence *= math.exp(-elapsed / _CONTRADICTED_S)
        else:
            self.confidence *= math.exp(-elapsed / (_STATIC_S if self.static else _MOVING_S))
