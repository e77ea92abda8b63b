"""How like a camera's own frames the pictures are, beside those of a leaky integrator.

The measure is the correlation of detail: Pearson's, between two images less their own Gaussian blur.
Each frame is compared with the picture made from the events before it.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import evseg
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import SequentialStream
from evseg.inference.pictures.reconstructor import PictureSeeker, Reconstructor
from evseg.simulation.motion.film import random_sensor
from evseg.simulation.motion.simulate import demo_recording, scene_recording

DATA = Path(__file__).parents[3] / "shared/data"
BLUR = 6  # pixels
NOISE_HZ = 1
WARM_UP_US = 40_000
LEAKS_US = (30_000, 100_000, 300_000, 1_000_000)


def likeness(picture: np.ndarray, frame: np.ndarray) -> float:
    images = (np.atleast_3d(image).mean(2, dtype=np.float32) for image in (picture, frame))
    details = [(image - cv2.GaussianBlur(image, (0, 0), BLUR)).ravel() for image in images]
    return float(np.corrcoef(details)[0, 1]) if all(detail.any() for detail in details) else 0


def leaky_integrator(recording: Recording, leak_us: int) -> Callable[[int], np.ndarray]:
    """Clipped at three deviations, so that hot pixels do not decide its score."""
    events, total, before = recording.read(), np.zeros(recording.height * recording.width), None

    def picture(t: int) -> np.ndarray:
        nonlocal total, before
        new = events.between(before, t)
        weights = (2.0 * new.p - 1) * np.exp((new.t - t) / leak_us)
        total *= np.exp(((t if before is None else before) - t) / leak_us)
        total += np.bincount(new.y.astype(int) * recording.width + new.x, weights, len(total))
        before, limit = t, 3 * total.std()
        return total.clip(-limit, limit).reshape(recording.height, recording.width)

    return picture


def scores(recording: Recording, picture_at: Callable[[int], np.ndarray]) -> Iterator[float]:
    frames, (first, last) = recording.frames, recording.events.table().span()
    for index in np.flatnonzero((frames.t >= first + WARM_UP_US) & (frames.t <= last + 1)):
        yield likeness(picture_at(int(frames.t[index])), frames[index])


def row(name: str, recordings: list[Recording], reconstructor: Reconstructor) -> None:
    ours = [score for one in recordings for score in scores(one, PictureSeeker(one, reconstructor))]
    leaky = max(
        np.mean([score for one in recordings for score in scores(one, leaky_integrator(one, leak))])
        for leak in LEAKS_US
    )
    print(f"| {name} | {len(ours)} | {np.mean(ours):.2f} | {leaky:.2f} |", flush=True)


def endurance(reconstructor: Reconstructor, minutes: float) -> None:
    """A small scene over and over with no reset, then as long again with nothing but noise."""
    rng, seconds = np.random.default_rng(2027), round(60 * minutes)
    scene = scene_recording(rng, 64, 48, 2, place="room", style="turning")
    events, laps = scene.read(), seconds // 2

    def chunks() -> Iterator[Events]:
        yield from (replace(events, t=events.t + lap * 2_000_000) for lap in range(laps))
        for second in range(2 * laps, 2 * laps + seconds):
            x, y, p, t = (rng.integers(limit, size=NOISE_HZ * 64 * 48) for limit in (64, 48, 2, 10**6))
            yield Events(x, y, np.sort(t) + second * 10**6, p)

    by_lap = []
    for index, result in enumerate(reconstructor.run(replace(scene, events=SequentialStream(chunks))), 1):
        if index % len(scene.frames) == 0 and len(by_lap) < laps:
            by_lap.append(likeness(result.image, scene.frames[len(scene.frames) - 1]))
    print(f"Likeness after 2 s: {by_lap[0]:.2f}, and after {minutes:g} minutes: {by_lap[-1]:.2f}")
    print(f"Deviation of grey levels after {minutes:g} more minutes of noise: {result.image.std():.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", type=Path, help="more recordings that have frames")
    parser.add_argument("--model", default="picture")
    parser.add_argument("--scenes", type=int, default=8)
    parser.add_argument("--minutes", type=float, default=60, help="of the test of endurance")
    arguments = parser.parse_args()
    reconstructor = Reconstructor(arguments.model)

    print("| data | frames | model | leaky integrator, at its best leak |\n|---|---|---|---|")
    for path in [*DATA.glob("recordings/room_davis346.aedat4"), *arguments.recordings]:
        row(path.stem, [evseg.open_recording(path)], reconstructor)
    generators = [np.random.default_rng([2027, number]) for number in range(arguments.scenes)]
    scenes = [scene_recording(rng, 240, 180, 1, random_sensor(rng), style="hand-held") for rng in generators]
    row(f"{len(scenes)} new hand-held scenes (simulated)", scenes, reconstructor)
    endurance(reconstructor, arguments.minutes)

    demo = demo_recording()
    with TemporaryDirectory() as folder:
        for name in ("warm-up.mp4", "pictures.mp4", "pictures.h5", "pictures"):
            began = time.perf_counter()
            count = evseg.reconstruct(demo, Path(folder, name), model=arguments.model)
            factor = count * reconstructor.window_us / 1e6 / (time.perf_counter() - began)
            print(f"{demo.width}×{demo.height} to {name}, with loading the model: {factor:.1f}× real time")


if __name__ == "__main__":
    main()
