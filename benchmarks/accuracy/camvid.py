"""KWYAF against single-segment SegFormer, or the recipes for image encoders, on events made from CamVid.

Trains on `train` (stills, filmed by a simulated camera) and scores the last weights on `val` (a real video).
KWYAF's documented result needs a GPU: `--stills 367 --takes 2 --steps 555`. The encoders' needs none:
`--stills 367 --encoders`. The defaults only try the path.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import evseg
from evseg.evaluation.score import score
from evseg.training.recipe import parse_setting
from evseg.training.train import TrainingResult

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--camvid", type=Path, default=Path(__file__).parents[3] / "shared/data/camvid")
    parser.add_argument("--work", type=Path, help="keeps the events and the runs, and reuses the events")
    parser.add_argument("--stills", type=int, default=8)
    parser.add_argument("--takes", type=int, default=1)
    parser.add_argument("--steps", type=int, help="by default 1, or with --encoders each recipe's own")
    parser.add_argument("--encoders", action="store_true")
    parser.add_argument(
        "--minutes", type=float, help="train KWYAF for this long, and SegFormer for its steps"
    )
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="recipe keys")
    parser.add_argument("--workers", type=int, help="for the simulation")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.work or Path(scratch)
        if not (work / "events").exists():
            simulate(arguments.camvid, work / "events", arguments.stills, arguments.takes, arguments.workers)
        columns = ["model", "steps", "seconds", "mIoU", "accuracy", *CLASSES.split(",")]
        print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
        keys = dict(map(parse_setting, arguments.set))
        (compare_encoders if arguments.encoders else compare)(work, arguments, keys)


def compare(work: Path, arguments: argparse.Namespace, keys: dict[str, Any]) -> None:
    budget = {"minutes": arguments.minutes} if arguments.minutes else {"steps": arguments.steps or 1}
    for arch in ("kwyaf", "segformer"):
        budget = {"steps": add_row(work, arch, recipe="camvid", arch=arch, **keys, **budget).steps}


def compare_encoders(work: Path, arguments: argparse.Namespace, keys: dict[str, Any]) -> None:
    keys = keys | ({"steps": arguments.steps} if arguments.steps else {})
    add_row(work, "dinov2", recipe="dinov2", **keys)
    add_row(work, "realtime", recipe="realtime", **keys)
    taught = {"teacher_images": arguments.stills} | keys  # A still's frames are nearly alike.
    student = evseg.train(work / "events", work / "student", recipe="distil", overwrite=True, **taught)
    fast = add_row(work, "distilled", recipe="realtime", init=student.model, **keys)
    video = next((work / "events/val").glob("*.h5"))
    summary = evseg.segment(video, work / "segmented", model=fast.model, video=False, overwrite=True)
    print(f"\nThe last model runs at {summary.real_time_factor:.2f}× real time.")


def add_row(work: Path, name: str, **keys: Any) -> TrainingResult:
    run = evseg.train(work / "events", work / name, overwrite=True, **keys)
    scores = score(
        evseg.load_model(run.model), evseg.open_dataset(work / "events").splits["val"], over="pixels"
    )
    shares = [f"{100 * (share or 0):.1f}" for share in (scores.miou, scores.accuracy, *scores.iou.values())]
    print(f"| {name} | {run.steps} | {run.seconds:.0f} |", " | ".join(shares), "|", flush=True)
    return run


if __name__ == "__main__":
    main()
