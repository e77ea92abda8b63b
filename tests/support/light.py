"""Events of made-up light, from the simulated sensor: moving discs and flickering lamps."""

import numpy as np

from evseg.core.events import Events
from evseg.simulation.sensor import Exposure, Sensor, SensorSettings

LAMP, DISC, FAN = 1, 2, 3


def film(width, height, seconds, *, lamp_hz=0, fan_hz=0, disc_speed=0, room_hz=0, **sensor):
    """A lamp in the upper left, a fan of five blades to its right, and a dark disc that crosses below them.

    Labels say which fired. A blade passes each place `fan_hz` times a second.
    """
    settings = SensorSettings(**{"noise_hz": 0, "hot_pixels": 0} | sensor)
    camera = Sensor(settings, width, height, np.random.default_rng(0))
    y, x = np.mgrid[:height, :width]
    lamp, parts = np.hypot(x - 27, y - 21) < 13, []
    fan, angle = (np.hypot(x - 70, y - 22) < 20) & (fan_hz > 0), np.arctan2(y - 22, x - 70)
    for t in range(0, int(seconds * 1e6) + 1, min(1000, 125_000 // max(lamp_hz, fan_hz, 1))):
        radius = np.hypot(x - 20 - disc_speed * t / 1e6, y - 0.7 * height)
        light = 0.5 - 0.4 * np.clip(10 - radius, 0, 1)
        light *= np.where(lamp, 1 + 0.7 * np.sin(2 * np.pi * lamp_hz * t / 1e6), 1)
        light *= np.where(fan, 1 + 0.6 * np.tanh(4 * np.sin(5 * angle - 2 * np.pi * fan_hz * t / 1e6)), 1)
        light *= 1 + 0.08 * np.sin(2 * np.pi * room_hz * t / 1e6)
        label = (LAMP * lamp + DISC * (radius < 12) + FAN * fan).astype(np.uint8)
        parts.append(camera.observe(Exposure(t, light, None, label)))
    return Events.concatenate(parts)


def uneven_noise(width, height, seconds, hz, on_share=0.5):
    """As real sensors have it: rates differ between pixels, and are several times higher in dark parts."""
    rng = np.random.default_rng(0)
    rates = hz * rng.lognormal(0, 1, (height, width)) * np.linspace(0.2, 1, width)
    rates[: height // 2, : width // 3] *= 6
    pixel = rng.permutation(np.arange(width * height).repeat(rng.poisson(rates * seconds).ravel()))
    t = np.sort(rng.integers(seconds * 1e6, size=len(pixel)))
    return Events(pixel % width, pixel // width, t, rng.random(len(pixel)) < on_share)
