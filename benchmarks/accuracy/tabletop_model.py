"""Scores the `tabletop` model on simulated scenes, and on events made from ESD's photograph if it is at hand.

python benchmarks/accuracy/tabletop_model.py [--model FILE] [--scenes 5] [--seed 100] [--photograph FOLDER]
"""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import evseg
from evseg.evaluation.score import score
from evseg.models.base import Model
from evseg.models.checkpoint import load_model

RATES = {"sparse, 26 kev/s": 26e3, "as the sensor gives": None, "dense, 1 Mev/s": 1e6}
PHOTOGRAPH = Path(__file__).parents[3] / "shared" / "data" / "esd-frame"
TAKES = 5


def film_photograph(photograph: Path, folder: Path, size: str, seed: int) -> Path:
    """Several camera motions over RGB.png. Each colour of Mask.png is one object."""
    colours = cv2.imread(str(photograph / "Mask.png")).astype(int) @ [1, 1 << 8, 1 << 16]
    ids = np.unique(colours, return_inverse=True)[1].reshape(colours.shape).astype(np.uint8)
    source = folder / "stills" / "test"
    for name in ("images", "masks"):
        (source / name).mkdir(parents=True)
    for take in range(TAKES):
        shutil.copy(photograph / "RGB.png", source / "images" / f"{take}.png")
        cv2.imwrite(str(source / "masks" / f"{take}.png"), ids)
    options = {"kind": "stills", "duration": 1.0, "size": size, "seed": seed}
    return evseg.simulate("frames", folder / "events", source=source.parent, **options)


def print_row(objects: str, events: str, folder: Path, model: Model) -> None:
    """The model was trained on none of these scenes, so all the splits are pooled."""
    recordings = [evseg.open_recording(path) for path in sorted(folder.glob("*/*.h5"))]
    scores = score(model, recordings, over="events")
    figures = f"{len(scores.matches)} | {scores.matched_iou:.3f} | {scores.foreground_iou:.3f}"
    print(f"| {objects} | {events} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tabletop")
    parser.add_argument("--scenes", type=int, default=5, help="one-second recordings for each row")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--photograph", type=Path, default=PHOTOGRAPH)
    options = parser.parse_args()
    model = load_model(options.model)

    print("| Objects | Events | Objects scored | Matched IoU | Foreground IoU |\n|---|---|---|---|---|")
    for events, rate in RATES.items():
        shared = {"captures": 0, "event_rate": rate, "seed": options.seed}
        for objects, known, unknown in (("known", options.scenes, 0), ("unknown", 0, options.scenes)):
            with TemporaryDirectory() as folder:
                data = evseg.simulate("tabletop", folder, scenes=known, unknown=unknown, **shared)
                print_row(objects, events, data, model)
    for size in ("346x260", "640x480") if options.photograph.is_dir() else ():
        with TemporaryDirectory() as folder:
            data = film_photograph(options.photograph, Path(folder), size, options.seed)
            print_row("ESD's photograph", size, data, model)


if __name__ == "__main__":
    main()
