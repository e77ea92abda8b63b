"""How like a camera's own frames the pictures are, beside those of a leaky integrator.

The measure is the correlation of detail: Pearson's, between two images less their own Gaussian blur.
Each frame is compared with the picture made from the events before it.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import evseg
from evseg.core.recording import Recording
from evseg.inference.pictures.reconstructor import PictureSeeker, Reconstructor
from evseg.simulation.motion.film import random_sensor
from evseg.simulation.motion.simulate import demo_recording, scene_recording

DATA = Path(__file__).parents[3] / "shared/data"
BLUR = 6  # pixels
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", type=Path, help="more recordings that have frames")
    parser.add_argument("--model", default="picture")
    parser.add_argument("--scenes", type=int, default=8)
    arguments = parser.parse_args()
    reconstructor = Reconstructor(arguments.model)

    print("| data | frames | model | leaky integrator, at its best leak |\n|---|---|---|---|")
    for path in [*DATA.glob("recordings/room_davis346.aedat4"), *arguments.recordings]:
        row(path.stem, [evseg.open_recording(path)], reconstructor)
    generators = [np.random.default_rng([2027, number]) for number in range(arguments.scenes)]
    scenes = [scene_recording(rng, 240, 180, 1, random_sensor(rng), style="hand-held") for rng in generators]
    row(f"{len(scenes)} new hand-held scenes (simulated)", scenes, reconstructor)

    demo = demo_recording()
    with TemporaryDirectory() as folder:
        for name in ("warm-up.mp4", "pictures.mp4", "pictures.h5", "pictures"):
            began = time.perf_counter()
            count = evseg.reconstruct(demo, Path(folder, name), model=arguments.model)
            factor = count * reconstructor.window_us / 1e6 / (time.perf_counter() - began)
            print(f"{demo.width}×{demo.height} to {name}, with loading the model: {factor:.1f}× real time")


if __name__ == "__main__":
    main()
