"""KWYAF against single-segment SegFormer, with the same encoder and steps, on events made from CamVid.

Trains on `train` (stills, filmed by a simulated camera) and scores the last weights on `val` (a real video).
The documented result needs a GPU: `--stills 367 --takes 3 --steps 4000`. The defaults only try the path.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import evseg
from evseg.evaluation.score import score
from evseg.inference.backend import Backend, pick_device
from evseg.models.inputs import encode
from evseg.training.recipe import parse_setting

CLASSES = "sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,bicyclist"
ALL_STILLS = 367


def simulate(camvid: Path, out: Path, stills: int, takes: int, workers: int | None) -> None:
    if stills < ALL_STILLS:
        for images in camvid.glob("*/*/"):
            (part := out.with_name("part") / images.relative_to(camvid)).mkdir(parents=True)
            for image in sorted(images.iterdir())[:stills]:
                shutil.copy(image, part)
        camvid = out.with_name("part")
    began = time.perf_counter()
    evseg.simulate(
        "frames", out, source=camvid, classes=CLASSES, void=11, fps=15, takes=takes, workers=workers
    )
    seconds = time.perf_counter() - began
    events = [len(evseg.open_recording(path).events) for path in out.rglob("*.h5")]
    print(f"Simulated {len(events)} recordings, {sum(events) / 1e6:.0f} M events, in {seconds:.0f} s.\n")


def precision_agreement(model, recording) -> float:
    """The share of mask pixels on which bfloat16 and float32 agree."""
    size, device = (recording.width, recording.height), pick_device()
    backends = [Backend(model, *size, device, dtype) for dtype in (torch.bfloat16, torch.float32)]
    shares = []
    for window in recording.windows(model.spec.inputs.window_us):
        inputs = encode([window], model.spec.inputs, *size, device)
        shares.append(np.equal(*(one.class_masks(one.step(inputs)) for one in backends)).mean())
    return float(np.mean(shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--camvid", type=Path, default=Path(__file__).parents[2] / "shared/data/camvid")
    parser.add_argument("--work", type=Path, help="keeps the events and the runs, and reuses the events")
    parser.add_argument("--stills", type=int, default=8)
    parser.add_argument("--takes", type=int, default=1)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--minutes", type=float, help="train the first for this long, the rest for its steps")
    parser.add_argument("--archs", nargs="*", default=["kwyaf", "segformer"])
    parser.add_argument("--encoder", default="mit_b0")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="recipe keys")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.work or Path(scratch)
        if not (work / "events").exists():
            simulate(arguments.camvid, work / "events", arguments.stills, arguments.takes, arguments.workers)
        compare(work, arguments)


def compare(work: Path, arguments: argparse.Namespace) -> None:
    budget = {"minutes": arguments.minutes} if arguments.minutes else {"steps": arguments.steps}
    val = evseg.open_dataset(work / "events").splits["val"]
    columns = ["model", "steps", "seconds", "of them loading", "mIoU", "accuracy", *CLASSES.split(",")]
    print("|", " | ".join([*columns, "bf16 = float32"]), "|\n" + "|---" * (len(columns) + 1) + "|")
    for arch in arguments.archs:
        run = evseg.train(
            work / "events", work / f"{arch}-{arguments.encoder}", recipe="camvid", arch=arch, overwrite=True,
            options={"encoder": arguments.encoder}, workers=arguments.workers,
            **dict(map(parse_setting, arguments.set)), **budget,
        )  # fmt: skip
        budget, model = {"steps": run.steps}, evseg.load_model(run.model)
        scores = score(model, val, over="pixels")
        row = [f"{arch}, {arguments.encoder}", run.steps, round(run.seconds), round(run.seconds_waiting)]
        row += [f"{100 * (share or 0):.1f}" for share in (scores.miou, scores.accuracy, *scores.iou.values())]
        print("|", " | ".join(map(str, row)), f"| {precision_agreement(model, val[0]):.2%} |", flush=True)


if __name__ == "__main__":
    main()
