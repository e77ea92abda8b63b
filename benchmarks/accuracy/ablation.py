"""The KWYAF paper's Table 3, and the row that it lacks, on simulated motion scenes at equal steps.

Every row sees the same clips and is scored on the test scenes' masks. The documented result needs a GPU;
docs/train.md has its command. The defaults only try the path.
"""

import argparse
import tempfile
from pathlib import Path

import evseg

ROWS = {  # the recipe, the segments of a clip that gives three targets, and the paper's mIoU on DSEC
    "A: single segment (SegFormer)": ("dsec-segformer", 3, "54.19"),
    "CFM alone": ("dsec-cfm", 6, "not given"),
    "B: with SME": ("dsec-sme", 6, "56.93"),
    "C: with SME and ER²SM": ("dsec", 6, "57.75"),
}
WIDTH, HEIGHT = 192, 144
SHORT_RUN = {"optimiser": "muon", "learning_rate": 2e-3, "warmup": 0.05, "gradient_clip": 1.0}
AUGMENTATION = {"scale": (1, 1), "vertical_flip": True, "polarity_flip": True}
LOADING = {"mask_points": 8192, "in_memory": True, "validations": 0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=4)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0, help="of training; the scenes stay the same")
    parser.add_argument("--workers", type=int)
    settings = vars(parser.parse_args())
    scenes = {"scenes": settings.pop("scenes"), "width": WIDTH, "height": HEIGHT}
    settings |= SHORT_RUN | AUGMENTATION | LOADING
    with tempfile.TemporaryDirectory() as scratch:
        data = evseg.simulate("motion", Path(scratch, "scenes"), **scenes, workers=settings["workers"])
        print("| | accuracy | mIoU | IoU of moving objects | seconds | the paper's mIoU on DSEC |")
        print("|---|---|---|---|---|---|", flush=True)
        for name, (recipe, segments, published) in ROWS.items():
            run = evseg.train(data, Path(scratch, recipe), recipe=recipe, clip_segments=segments, **settings)
            scores = evseg.evaluate(data, run.model, over="pixels")
            shares = (f"{100 * share:.1f}" for share in (scores.accuracy, scores.miou, scores.iou["moving"]))
            print(f"| {name} | {' | '.join(shares)} | {run.seconds:.0f} | {published} |", flush=True)


if __name__ == "__main__":
    main()
