"""`evseg label` on imperfect rigs: what it corrects, what it refuses, and whether it is silently wrong.

A few captures are simulated once. Each trial then edits one's calibration, times, depth or events.
"""

import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from numpy.random import Generator

import evseg
from evseg import Events
from evseg.core.capture import Capture, EventCamera, Trajectory
from evseg.core.geometry.poses import invert, rigid
from evseg.core.streams import MemoryTable
from evseg.formats.capture.folder import open_capture

Edit = Callable[[Capture, Generator], Capture]


def each_camera(capture: Capture, edit: Callable[[EventCamera], EventCamera]) -> Capture:
    return replace(capture, event_cameras=tuple(map(edit, capture.event_cameras)))


def with_events(rig: EventCamera, events: Events) -> EventCamera:
    return replace(rig, recording=replace(rig.recording, events=MemoryTable(events)))


def edit_events(capture: Capture, edit: Callable[[Events], Events]) -> Capture:
    return each_camera(capture, lambda rig: with_events(rig, edit(rig.recording.read())))


def edit_lenses(capture: Capture, edit: Callable) -> Capture:
    return each_camera(capture, lambda rig: replace(rig, camera=replace(rig.camera, **edit(rig.camera))))


def signed(rng: Generator, low: float, high: float) -> float:
    return rng.choice([-1, 1]) * rng.uniform(low, high)


def miscalibrated(capture: Capture, rng: Generator, degrees=0.0, metres=0.0, seconds=0.0) -> Capture:
    """Each camera is turned and moved by exactly that much, in a direction of its own."""

    def move(rig: EventCamera) -> EventCamera:
        axes = rng.normal(size=(2, 3))
        twist = axes / np.linalg.norm(axes, axis=1, keepdims=True) * [[np.radians(degrees)], [metres]]
        return replace(rig, from_colour=rigid(twist.ravel()) @ rig.from_colour)

    return edit_events(
        each_camera(capture, move), lambda events: replace(events, t=events.t + int(1e6 * seconds))
    )


def ordinary(capture: Capture, rng: Generator) -> Capture:
    return miscalibrated(capture, rng, rng.uniform(0, 3), rng.uniform(0, 0.01), signed(rng, 0, 0.5))


def noisy(capture: Capture, rng: Generator) -> Capture:
    """Background activity of 2 to 5 Hz, 20 hot pixels at 1 kHz and 1 ms of jitter. Noise is not scored."""

    def add(events: Events) -> Events:
        first, last = events.t[[0, -1]]
        hot, count = (int(rate * (last - first) / 1e6) for rate in (20_000, rng.uniform(2, 5) * 346 * 260))
        pixels = np.append(rng.choice(rng.integers(0, 346 * 260, 20), hot), rng.integers(0, 346 * 260, count))
        t, p = rng.integers(first, last, len(pixels)), rng.integers(0, 2, len(pixels))
        noise = Events(pixels % 346, pixels // 346, t, p, np.full(len(t), 255))
        both = Events.concatenate(
            [replace(events, t=events.t + rng.integers(-1000, 1000, len(events))), noise]
        )
        return both[np.argsort(both.t, kind="stable")]

    return edit_events(capture, add)


def loose_masks(capture: Capture, rng: Generator) -> Capture:
    """Outlines that wander by about a pixel and a half, as drawn ones do."""
    grid = np.indices((480, 640), np.float32)[::-1].transpose(1, 2, 0)
    wander = [cv2.resize(rng.normal(0, 1.5, (16, 21, 2)).astype(np.float32), (640, 480)) for _ in capture.t]
    masks = [cv2.remap(capture.masks[i], grid + by, None, cv2.INTER_NEAREST) for i, by in enumerate(wander)]
    return replace(capture, masks=masks)


def shaky_poses(capture: Capture, rng: Generator) -> Capture:
    if capture.trajectory is None:
        return capture
    t, poses = capture.trajectory.t, capture.trajectory.poses
    return replace(capture, trajectory=Trajectory(t, poses @ rigid(rng.normal(0, 0.001, (len(t), 6)))))


def swapped(capture: Capture, _: Generator) -> Capture:
    first, second = capture.event_cameras
    return replace(
        capture,
        event_cameras=(
            replace(first, recording=second.recording),
            replace(second, recording=first.recording),
        ),
    )


def scaled_depth(capture: Capture, factor: float) -> Capture:
    return replace(capture, depth=[np.float32(factor) * capture.depth[i] for i in range(len(capture.t))])


def edit_poses(capture: Capture, edit: Callable[[Trajectory], Trajectory]) -> Capture:
    return replace(capture, trajectory=edit(capture.trajectory))


def focal(camera, factor: float) -> dict[str, float]:
    return {"fx": camera.fx * factor, "fy": camera.fy * factor}


def retimed(capture: Capture, rate: float = 1.0, jump: float = 0.0) -> Capture:
    """The event clock runs at another rate, or jumps ahead by some seconds halfway through."""
    start, middle = capture.t[0], capture.t[len(capture.t) // 2]
    return edit_events(
        capture,
        lambda e: replace(e, t=(start + rate * (e.t - start) + 1e6 * jump * (e.t > middle)).astype(int)),
    )


def late_masks(capture: Capture, frames: int) -> Capture:
    annotated = tuple(range(frames, len(capture.t)))
    return replace(capture, masks={i: capture.masks[i - frames] for i in annotated}, annotated=annotated)


CORRECTED: dict[str, Edit] = {
    "Exact": lambda c, rng: c,
    "3°": lambda c, rng: miscalibrated(c, rng, degrees=3),
    "1 cm": lambda c, rng: miscalibrated(c, rng, metres=0.01),
    "500 ms": lambda c, rng: miscalibrated(c, rng, seconds=signed(rng, 0.5, 0.5)),
    "3°, 1 cm and 500 ms": lambda c, rng: miscalibrated(c, rng, 3, 0.01, signed(rng, 0.5, 0.5)),
}
SOUND: dict[str, Edit] = {
    "A noisy sensor": noisy,
    "A tenth of the events": lambda c, rng: edit_events(c, lambda events: events[::10]),
    "One mask": lambda c, rng: replace(c, annotated=(int(rng.choice(c.annotated)),)),
    "Loose masks": loose_masks,
    "Shaky poses": shaky_poses,
}
FAULTY: dict[str, Edit] = {
    "Cameras swapped": swapped,
    "Depth scaled by 0.25 to 5": lambda c, rng: scaled_depth(
        c, rng.choice([0.25, 0.5, 0.8, 1.25, 2, 2, 4, 5])
    ),
    "Focal length off by 3 to 30%": lambda c, rng: edit_lenses(
        c, lambda k: focal(k, 1 + signed(rng, 0.03, 0.3))
    ),
    "Principal point off by 10 to 60 px": lambda c, rng: edit_lenses(
        c, lambda k: {"cx": k.cx + signed(rng, 10, 60)}
    ),
    "Distortion dropped, negated or doubled": lambda c, rng: edit_lenses(
        c, lambda k: {"distortion": (rng.choice([0, -1, 2]) * k.distortion[0], 0, 0, 0)}
    ),
    "Colour focal length off by 5 to 40%": lambda c, rng: replace(
        c, camera=replace(c.camera, **focal(c.camera, 1 + signed(rng, 0.05, 0.4)))
    ),
    "Extrinsics inverted": lambda c, rng: each_camera(
        c, lambda rig: replace(rig, from_colour=invert(rig.from_colour))
    ),
    "Extrinsics off by 4 to 20°": lambda c, rng: miscalibrated(c, rng, degrees=4 * 5 ** rng.random()),
    "Extrinsics off by 2 to 20 cm": lambda c, rng: miscalibrated(c, rng, metres=0.02 * 10 ** rng.random()),
    "Clocks 1 to 4 s apart": lambda c, rng: miscalibrated(c, rng, seconds=signed(rng, 1, 4)),
    "Clock rate off by 2 to 30%": lambda c, rng: retimed(c, rate=1 + signed(rng, 0.02, 0.3)),
    "Clock jumps by 20 to 200 ms": lambda c, rng: retimed(c, jump=rng.uniform(0.02, 0.2)),
    "Events mirrored": lambda c, rng: edit_events(
        c, lambda e: replace(e, x=345 - e.x) if rng.random() < 0.5 else replace(e, y=259 - e.y)
    ),
    "Masks on the wrong frames": lambda c, rng: late_masks(c, rng.integers(1, 6)),
    "Poses inverted": lambda c, rng: edit_poses(c, lambda p: replace(p, poses=invert(p.poses))),
    "Poses 20 to 300 ms out": lambda c, rng: edit_poses(
        c, lambda p: replace(p, t=p.t + int(signed(rng, 2e4, 3e5)))
    ),
}


@dataclass(frozen=True)
class Trial:
    """`iou` is the worse camera's mean over objects, or None if `label` refused the capture."""

    iou: float | None
    mean_iou: float = np.nan
    degrees: float = np.nan
    millimetres: float = np.nan
    milliseconds: float = np.nan


def load(path: Path) -> Capture:
    """The capture, with the true labels on its events. `label` ignores them, and edits carry them along."""
    truth = path.parents[1] / "truth" / path.name
    capture = open_capture(path)
    images = {
        name: [getattr(capture, name)[i] for i in range(len(capture.t))]
        for name in ("colour", "depth", "masks")
    }
    return each_camera(
        replace(capture, **images),
        lambda rig: with_events(rig, evseg.open_recording(truth / f"{rig.name}.h5").read()),
    )


def attempt(original: Capture, capture: Capture, out: Path) -> Trial:
    try:
        summary = evseg.label(capture, out, overwrite=True)
    except evseg.InputError:
        return Trial(None)
    scores, errors = [], []
    for exact, given, result in zip(
        original.event_cameras, capture.event_cameras, summary.cameras, strict=True
    ):
        events = given.recording.read()
        scored = events.label != 255
        truth, found = (
            events.label[scored],
            evseg.open_recording(out / f"{given.name}.h5").read().label[scored],
        )
        pairs = [(truth == number, found == number) for number in set(np.unique(truth)) - {0}]
        scores.append(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]))
        error = result.rig.from_colour @ invert(exact.from_colour)
        offset = events.t[0] - exact.recording.read().t[0]
        degrees = np.degrees(np.linalg.norm(cv2.Rodrigues(error[:3, :3])[0]))
        errors.append(
            (degrees, 1000 * np.linalg.norm(error[:3, 3]), abs((result.offset_us or 0) - offset) / 1000)
        )
    return Trial(min(scores), np.mean(scores), *np.mean(errors, axis=0))


def trials(
    name: str, edits: list[Edit], captures: list[Capture], rng: Generator, out: Path
) -> Iterator[Trial]:
    """Half of the captures lose their poses. Faulty ones keep one event camera, so no other betrays them."""
    has_poses = rng.permutation(len(captures)) % 2 | ("poses" in name.lower())
    for original, keep in zip(captures, has_poses, strict=True):
        if name in FAULTY and name != "Cameras swapped":
            original = replace(original, event_cameras=(rng.choice(original.event_cameras),))
        capture = original if keep else replace(original, trajectory=None)
        for edit in edits:
            capture = edit(capture, rng)
        yield attempt(original, capture, out)


def table(title: str, *columns: str) -> None:
    print(f"\n| {title} | Trials | Refused | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 3)}")


def row(name: str, results: list[Trial], **columns: Callable) -> None:
    done = [trial for trial in results if trial.iou is not None]
    cells = [
        f"{reduce([getattr(t, key) for t in done]):.3g}" if done else "–" for key, reduce in columns.items()
    ]
    print(f"| {name} | {len(results)} | {len(results) - len(done)} | {' | '.join(cells)} |", flush=True)


def simulated(folder: Path, count: int, seed: int, **options) -> list[Capture]:
    if not folder.exists():
        evseg.simulate("tabletop", folder, scenes=0, captures=count, seed=seed, duration=0.8, **options)
    return [load(path) for path in sorted((folder / "captures").iterdir())]


def main(folder: Path, seed: int, count: int) -> None:
    rng, out = np.random.default_rng(seed), folder / "out"
    plain = simulated(folder / f"plain-{seed}", count, seed)
    moving = simulated(folder / f"moving-{seed}", 2, seed + 1, moving_object=True)
    slow = simulated(folder / f"slow-{seed}", 2, seed + 2, speed=0.02)
    bare = simulated(folder / f"bare-{seed}", 4, seed + 3, objects=2, light="low")

    table("Error", "Mean IoU", "Worst camera", "Degrees left", "mm left", "ms left")
    for name, edit in CORRECTED.items():
        results = list(trials(name, [edit], plain, rng, out))
        row(
            name,
            results,
            mean_iou=np.mean,
            iou=min,
            degrees=np.median,
            millimetres=np.median,
            milliseconds=np.median,
        )
    table("Sound, with errors up to the largest above", "Mean IoU", "Worst camera")
    for name, edit in SOUND.items():
        row(name, list(trials(name, [edit, ordinary], plain + slow[:1], rng, out)), mean_iou=np.mean, iou=min)
    for name, captures in [
        ("An object moves", moving),
        ("The camera moves at 2 cm/s", slow),
        ("Two objects in low light", bare),
    ]:
        row(name, list(trials(name, [ordinary], 2 * captures, rng, out)), mean_iou=np.mean, iou=min)
    table("Fault", "Worst camera that was labelled")
    for name, edit in FAULTY.items():
        row(name, list(trials(name, [edit], plain + slow[:1], rng, out)), iou=min)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=300)
    parser.add_argument("--captures", type=int, default=6)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the captures between runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as scratch:
        main(options.keep or Path(scratch), options.seed, options.captures)
