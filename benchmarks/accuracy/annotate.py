"""`evseg annotate` from one box for each object on one frame: its masks, and the events that they label."""

import shutil
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import cv2
import numpy as np
from labelling import score

import evseg
from evseg.formats.annotations import read_annotations
from evseg.formats.capture.folder import open_capture
from evseg.formats.images.files import read_ids, read_image
from evseg.teachers.sam import Sam

ESD_FRAME = Path(__file__).parents[3] / "shared/data/esd-frame"


def boxes(truth: np.ndarray) -> dict[int, list[int]]:
    found = {n: cv2.boundingRect(np.uint8(truth == n)) for n in np.unique(truth).tolist() if 0 < n < 255}
    return {n: [left, top, left + width, top + height] for n, (left, top, width, height) in found.items()}


def annotate(capture: Path, frame: int, truth: np.ndarray) -> float:
    """Replaces the capture's masks by SAM's, and returns their mean IoU. Labels are the true ids."""
    shutil.rmtree(capture / "masks")
    prompts = [{"frame": frame, "label": str(n), "box": box} for n, box in boxes(truth).items()]
    found = read_ids(evseg.annotate(capture, prompts=prompts).masks / f"{frame:06}.png")
    pairs = [(truth == n, found == number) for number, n in enumerate(boxes(truth), 1)]
    return np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])


def real_frame(folder: Path) -> None:
    for name, file in {"rgb": "RGB.png", "masks": "Mask.png"}.items():
        (folder / name).mkdir(parents=True)
        shutil.copyfile(ESD_FRAME / file, folder / name / "000000.png")
    image = read_image(folder / "rgb/000000.png")
    truth = read_annotations(folder, [Path("000000.png")], image.shape[1::-1]).masks[0]
    print(f"ESD's frame, {len(boxes(truth))} objects: mask IoU {annotate(folder, 0, truth):.3f}", flush=True)
    sam, start = Sam(), now()
    embedding, encoded = sam.encode(image), now()
    for box in boxes(truth).values():
        sam.segment(embedding, box)
    encoding, proposal = encoded - start, (now() - encoded) / len(boxes(truth))
    print(f"Wall and CPU seconds: {encoding.round(1)} to encode, {proposal.round(2)} a proposal", flush=True)


def now() -> np.ndarray:
    return np.array([perf_counter(), process_time()])


def captures(folder: Path, count: int, seconds: float, seed: int) -> None:
    print("\n| Capture | Objects | Mask IoU | Event IoU | Without propagation | From every true mask |")
    print("|---" * 6 + "|")
    evseg.simulate("tabletop", folder, scenes=0, captures=count, duration=seconds, seed=seed)
    rows = []
    for path in sorted((folder / "captures").iterdir()):
        capture = open_capture(path)
        frame, ceiling = len(capture.t) // 2, score(capture, folder / "out", "3d")[0]
        truth = capture.masks[frame]
        masks, capture = annotate(path, frame, truth), open_capture(path)
        events = [
            score(one, folder / "out", "3d")[0] for one in (capture, replace(capture, annotated=(frame,)))
        ]
        rows.append((masks, *events, ceiling))
        print(f"| {path.name} | {len(boxes(truth))} |", *(f"{n:.3f} |" for n in rows[-1]), flush=True)
    print("| Mean | |", *(f"{n:.3f} |" for n in np.mean(rows, axis=0)))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--captures", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=0.8)
    parser.add_argument("--seed", type=int, default=21)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if ESD_FRAME.is_dir():
            real_frame(Path(scratch, "esd"))
        captures(Path(scratch, "simulated"), arguments.captures, arguments.seconds, arguments.seed)
