"""Drawing the set-up of one scene: under ESD's conditions, or varied as widely as possible for training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from evseg.core.geometry.cameras import Camera
from evseg.formats.sequences.esd import class_names
from evseg.simulation.sensor import SensorSettings, log_uniform
from evseg.simulation.tabletop import objects, rig
from evseg.simulation.tabletop.layout import arrange
from evseg.simulation.tabletop.scene import TabletopScene, build_scene

AGNOSTIC_CLASSES = ("background", "object")
CONDITIONS: dict[str, tuple[Any, ...]] = {
    "trajectory": ("linear", "rotary", "general"),
    "speed": (0.15, 0.3, 1.0),
    "light": ("normal", "low"),
    "height": (0.62, 0.82),
    "objects": (2, 4, 6, 8, 10),
}


@dataclass(frozen=True, eq=False)
class Setup:
    """All that decides a scene's events. `step` is the image motion between exposures, in pixels."""

    items: list[objects.Mesh]
    labels: list[int]
    poses: list[np.ndarray]
    trajectory: rig.ArmTrajectory
    sensor: SensorSettings
    table_contrast: float
    seed: int
    conditions: dict[str, Any]
    classes: tuple[str, ...] = class_names()
    camera: Camera = rig.LEFT
    mount: np.ndarray | None = None
    brightness: float = 1.0
    blur: float = 0.0
    step: float = 1.0
    max_rate: float = np.inf
    moving: bool = False

    def scene(self) -> TabletopScene:
        rng = np.random.default_rng(self.seed)
        return build_scene(self.items, self.labels, self.poses, rng, self.table_contrast, self.moving)

    def pose(self, t: float) -> np.ndarray:
        """The event camera to the world."""
        return self.trajectory.pose(t) if self.mount is None else self.trajectory.pose(t) @ self.mount


def spread_conditions(index: int, fixed: dict[str, Any]) -> dict[str, Any]:
    """Every value turns up within five scenes, and every combination once in 180."""
    turns = (index, index + index // 3, index, index // 2, index)
    cycled = {
        name: values[turn % len(values)]
        for (name, values), turn in zip(CONDITIONS.items(), turns, strict=True)
    }
    return cycled | {name: value for name, value in fixed.items() if value is not None}


def esd_setup(conditions: dict[str, Any], unknown: bool, rng: Generator) -> Setup:
    """As in ESD, two objects stand apart and more may hide each other."""
    catalogue = objects.unknown_items() if unknown else objects.known_items()
    chosen = rng.permutation(len(catalogue))[: conditions["objects"]]
    items, occlusion = [catalogue[index] for index in chosen], len(chosen) > 2
    sensor = SensorSettings(threshold=rng.uniform(0.2, 0.3))
    if low := conditions["light"] == "low":
        sensor = replace(sensor, lag_us=150, flicker=0.02, noise_hz=0.3)
    return Setup(
        items=items,
        labels=list(chosen + 1),
        poses=arrange(items, rng, np.array([0.13, 0.1]) + np.array([0.012, 0.009]) * len(items), occlusion),
        trajectory=rig.ArmTrajectory.of_esd(
            conditions["trajectory"], conditions["speed"], conditions["height"], rng
        ),
        sensor=sensor,
        table_contrast=log_uniform(rng, 0.01, 0.2),
        seed=int(rng.integers(1 << 62)),
        conditions=conditions | {"occlusion": occlusion},
        mount=rig.EVENT_CAMERAS["cam1"][1],
        brightness=0.2 if low else 1.0,
    )


def varied_setup(rng: Generator) -> Setup:
    """New objects, any table, lens and sensor, and one class for all objects."""
    count, height = int(rng.integers(3, 15)), rng.uniform(0.48, 0.95)
    chosen = rng.permutation(10)[: rng.binomial(min(count, 10), 0.05)]
    known = [objects.known_items()[index] for index in chosen]
    items = known + [objects.new_item(rng) for _ in range(count - len(known))]
    reach = (np.array([0.1, 0.08]) + 0.01 * count) * rng.uniform(0.9, 1.45)
    sensor = replace(SensorSettings.random(rng), threshold=log_uniform(rng, 0.1, 0.5))
    if (cleanness := rng.random()) > 0.6:
        sensor = replace(sensor, lag_us=0, flicker=0, refractory_us=rng.uniform(0, 500))
    if cleanness < 0.06:
        sensor = replace(sensor, noise_hz=rng.uniform(1, 5))
    if cleanness > 0.85:
        sensor = replace(sensor, off_ratio=1, spread=0, refractory_us=0, noise_hz=0, hot_pixels=0)
    contrast = log_uniform(rng, 0.01, 0.1) if rng.random() < 0.4 else log_uniform(rng, 0.06, 0.5)
    sparse = contrast < 0.08 and rng.random() < 0.45
    return Setup(
        items=items,
        labels=[1] * count,
        poses=arrange(items, rng, reach, occlusion=rng.random() < 0.85),
        trajectory=rig.ArmTrajectory.random(height, rng),
        sensor=sensor,
        table_contrast=contrast,
        seed=int(rng.integers(1 << 62)),
        conditions={"objects": count},
        classes=AGNOSTIC_CLASSES,
        camera=(rig.LEFT, rig.RIGHT, *rig.OTHER_LENSES)[rng.integers(5)],
        brightness=min(1, log_uniform(rng, 0.15, 4)),
        blur=rng.choice([0, rng.uniform(0.3, 0.7)]),
        step=rng.uniform(0.9, 2.1),
        max_rate=log_uniform(rng, 2e4 * max(1, contrast / 0.08), 6e4 if sparse else 7e6),
    )
