"""The event sensor that every simulator shares: images at close times go in, labelled events come out."""

from dataclasses import dataclass, replace

import numpy as np

from evseg.core.events import Events
from evseg.core.runtime.jit import njit

DARK = 0.01  # dark current, which keeps black finite in the logarithm
_MID_GREY = 0.3
_HOT_PIXEL_HZ = 60.0
_MAPS = ("label", "instance", "depth")


@dataclass(frozen=True)
class SensorSettings:
    """Thresholds and `flicker` are steps in log intensity."""

    threshold: float = 0.25
    off_ratio: float = 1.0
    """The OFF threshold as a multiple of the ON threshold."""
    spread: float = 0.1
    """How much thresholds differ between pixels, as a fraction."""
    refractory_us: float = 200.0
    lag_us: float = 0.0
    """The photoreceptor's time constant at mid grey. Darker pixels are slower."""
    flicker: float = 0.0
    """Photoreceptor noise, which makes faint texture fire at random."""
    noise_hz: float = 0.05
    """Background events a second at each pixel."""
    hot_pixels: int = 3

    @classmethod
    def random(cls, rng: np.random.Generator) -> "SensorSettings":
        """Anything from a clean, sensitive camera to a slow and noisy one."""
        threshold = log_uniform(rng, 0.15, 0.55)
        return cls(
            threshold=threshold,
            off_ratio=log_uniform(rng, 0.75, 1.33),
            spread=rng.uniform(0.03, 0.25),
            refractory_us=log_uniform(rng, 50, 5000),
            lag_us=log_uniform(rng, 50, 2000),
            flicker=threshold * rng.uniform(0, 0.15),
            noise_hz=log_uniform(rng, 0.005, 1.0),
            hot_pixels=int(rng.integers(12)),
        )


@dataclass(frozen=True, eq=False)
class Exposure:
    """What the sensor faces at time `t` (µs), as [H, W] maps. `intensity` is linear, about 0 to 1.

    Where a pixel straddles an edge, the other maps should describe the nearer surface.
    """

    t: int
    intensity: np.ndarray
    depth: np.ndarray | None
    label: np.ndarray
    instance: np.ndarray | None = None


class Sensor:
    """Each pixel fires whenever its log intensity has moved one threshold, at the interpolated time."""

    def __init__(self, settings: SensorSettings, width: int, height: int, rng: np.random.Generator) -> None:
        self._settings, self._width, self._rng = settings, width, rng
        pixels = width * height
        spread = np.exp(settings.spread * rng.standard_normal((2, pixels), np.float32))
        self._on = spread[0] * np.float32(settings.threshold)
        self._off = spread[1] * np.float32(settings.threshold * settings.off_ratio)
        self._hot = rng.integers(pixels, size=settings.hot_pixels)
        # Each exposure reads this at a new offset, which is far cheaper than drawing new noise.
        self._flicker = settings.flicker * rng.standard_normal(2 * pixels, np.float32)
        self._awake_at = np.full(pixels, -np.inf)
        self._last: Exposure | None = None

    def observe(self, exposure: Exposure) -> Events:
        """The events since the previous exposure, whose maps must not have been written over."""
        last, self._last = self._last, exposure
        intensity = np.maximum(exposure.intensity.ravel(), 0, dtype=np.float32) + np.float32(DARK)
        if last is None:
            self._level = np.log(intensity)
            # A running camera's pixels are anywhere between their thresholds, not freshly reset.
            self._reference = self._level + self._on * (self._rng.random(len(intensity), np.float32) - 0.5)
            return self._label(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), exposure, exposure)
        span = exposure.t - last.t
        level, unsettled = self._photoreceptor(intensity, span)
        self._last = _lingering(last, exposure, unsettled)
        signal = _cross_thresholds(
            self._level, level, self._reference, self._on, self._off, self._awake_at,
            last.t, span, self._settings.refractory_us,
        )  # fmt: skip
        self._level = level
        pixel, delay, polarity = np.concatenate([signal, self._noise(span)], axis=1)
        order = np.argsort(delay.astype(np.min_scalar_type(span)), kind="stable")  # a radix sort
        return self._label(pixel[order], delay[order], polarity[order], last, exposure)

    def _photoreceptor(self, intensity: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray]:
        """The level that each pixel reaches, and the pixels that are still well short of their target."""
        target = np.log(intensity)
        if self._settings.flicker:
            target += self._flicker[self._rng.integers(len(target)) :][: len(target)]
        lag = np.float32(self._settings.lag_us * _MID_GREY / span)
        shortfall = (self._level - target) * lag / (lag + intensity)
        return target + shortfall, np.flatnonzero(np.abs(shortfall) > self._settings.threshold / 4)

    def _noise(self, span: int) -> np.ndarray:
        rng, pixels, seconds = self._rng, len(self._on), span / 1e6
        background = rng.integers(pixels, size=rng.poisson(self._settings.noise_hz * pixels * seconds))
        hot = np.repeat(self._hot, rng.poisson(_HOT_PIXEL_HZ * seconds, len(self._hot)))
        pixel = np.concatenate([background, hot])
        return np.stack([pixel, rng.integers(span, size=len(pixel)), rng.integers(2, size=len(pixel))])

    def _label(
        self, pixel: np.ndarray, delay: np.ndarray, polarity: np.ndarray, before: Exposure, after: Exposure
    ) -> Events:
        """An event belongs to the nearer surface that its pixel saw, or without depth the closer in time."""
        if before.depth is None or after.depth is None:
            is_after = 2 * delay >= after.t - before.t
        else:
            is_after = after.depth.take(pixel) <= before.depth.take(pixel)
        known = {
            name: np.where(is_after, getattr(after, name).take(pixel), getattr(before, name).take(pixel))
            for name in _MAPS
            if getattr(after, name) is not None
        }
        y, x = np.divmod(pixel, self._width)
        return Events(x.astype(np.uint16), y.astype(np.uint16), before.t + delay, polarity, **known)


def _lingering(before: Exposure, after: Exposure, unsettled: np.ndarray) -> Exposure:
    """`after`, but slow pixels keep the nearer surface that has just left them: it causes their events."""
    if before.depth is None or after.depth is None:
        return after
    held = unsettled[before.depth.take(unsettled) < after.depth.take(unsettled)]
    maps = {name: getattr(after, name).copy() for name in _MAPS if getattr(after, name) is not None}
    for name, values in maps.items():
        values.put(held, getattr(before, name).take(held))
    return replace(after, **maps)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


@njit(cache=True, nogil=True, error_model="numpy")
def _cross_thresholds(
    before: np.ndarray,
    after: np.ndarray,
    reference: np.ndarray,
    on: np.ndarray,
    off: np.ndarray,
    awake_at: np.ndarray,
    start: int,
    span: int,
    refractory: float,
) -> np.ndarray:
    """[3, N]: pixel, µs since `start`, and polarity. Updates `reference` and `awake_at`."""
    crossings = np.empty(len(after), np.int32)
    for i in range(len(after)):
        change = after[i] - reference[i]
        crossings[i] = np.int32(change / (on[i] if change > 0 else off[i]))
    events = np.empty((3, np.abs(crossings).sum()), np.int64)
    count = 0
    for i in range(len(after)):
        for _ in range(abs(crossings[i])):
            reference[i] += on[i] if crossings[i] > 0 else -off[i]
            share = (reference[i] - before[i]) / (after[i] - before[i])
            delay = min(int(share * span), span - 1) if 0 < share < 2 else 0
            if start + delay >= awake_at[i]:
                awake_at[i] = start + delay + refractory
                events[0, count], events[1, count], events[2, count] = i, delay, crossings[i] > 0
                count += 1
    return events[:, :count]
