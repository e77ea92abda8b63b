"""`evseg label --teacher` on real people and a real car, and on CamVid, with a student of its labels."""

import json
import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import evseg
from evseg.core.recording import Recording

DATA = Path(__file__).parents[3] / "shared/data"
CAMVID = "sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,bicyclist"
STREET = "car=car+truck+bus,person"
AS_STREET = np.uint8([0] * 8 + [1, 2, 2] + [255] * 245)  # CamVid's car takes in trucks and buses.


def label(source: Path, out: Path, teacher: str, **options) -> list:
    return list(evseg.label(source, out, teacher=teacher, overwrite=True, **options).done.values())


def people(work: Path, arguments: Namespace) -> None:
    """A person is named if one `person` has most of the events in their box, and most of its own there.

    Any other object with at least 1% of a window's events is false, whatever its class.
    """
    named, false = 0, []
    truth = json.loads((DATA / "people/boxes.json").read_text())
    for name, boxes in truth.items():
        (review,) = label(DATA / f"people/{name}.npz", work / "people", arguments.teacher)
        events, classes = review.recording.read(), review.recording.classes
        x, y = events.x, events.y
        inside = [
            (x >= left) & (x <= right) & (y >= top) & (y <= bottom) for left, top, right, bottom in boxes
        ]
        for number in np.unique(events.instance[events.instance > 0]):
            own = events.instance == number
            kind = classes[np.bincount(events.label[own]).argmax()]
            if kind == "person" and any((own & box).sum() > max(own.sum(), box.sum()) / 2 for box in inside):
                named += 1
            elif own.mean() >= 0.01:
                false.append(f"{kind} ({own.mean():.0%} of {name})")
    print(f"People named: {named} of {sum(map(len, truth.values()))}. False: {', '.join(false) or 'none'}")


def fixed(work: Path, arguments: Namespace) -> None:
    for name in ("person", "car"):
        (review,) = label(DATA / f"real-motion/fixed/{name}.h5", work / "fixed", arguments.teacher)
        shares = review.shares | {"unknown": review.unknown_share}
        print(f"{name}.h5:", ", ".join(f"{share:.1%} {kind}" for kind, share in shares.items()), flush=True)


def camvid(work: Path, arguments: Namespace) -> None:
    """The student learns from the teacher's labels of `train` alone, made from pictures."""
    for split, count in {"val": arguments.frames, "train": arguments.stills}.items():
        for kind in ("images", "masks") if count else ():
            files = sorted((DATA / "camvid" / split / kind).iterdir())
            (folder := work / "camvid" / split / kind).mkdir(parents=True)
            for file in files[:count] if split == "val" else files[:: max(1, len(files) // count)][:count]:
                shutil.copyfile(file, folder / file.name)
    events = evseg.simulate(
        "frames", work / "events", source=work / "camvid", classes=CAMVID, void=11, fps=15, duration=0.1
    )
    (val,) = events.glob("val/*.h5")
    truth = evseg.open_recording(val)
    print(f"\n| IoU over {len(truth.masks)} masks | car | person |\n|---|---|---|")
    for name, pictures in {"Teacher on true frames": False, "Teacher on pictures": True}.items():
        (review,) = label(val, work / "val", arguments.teacher, classes=STREET, pictures=pictures)
        report(name, truth, review.recording.masks.t, review.recording.masks)
    if arguments.stills:
        label(events / "train", work / "labelled", arguments.teacher, classes=STREET, pictures=True)
        run = evseg.train(work / "labelled", work / "run", recipe="realtime", steps=arguments.steps)
        results = [(one.window.end, one.mask) for one in evseg.Segmenter(run.model).run(truth)]
        report("Student", truth, *zip(*results, strict=True))


def report(name: str, truth: Recording, times, masks) -> None:
    """Each true mask meets the nearest in time. An object's pixel that is left unknown counts as missed."""
    shared, union = np.zeros((2, 2))
    for index, t in enumerate(truth.masks.t):
        true, found = AS_STREET[truth.masks[index]], masks[int(np.abs(np.array(times) - t).argmin())]
        for number in (1, 2):
            shared[number - 1] += np.sum((true == number) & (found == number))
            union[number - 1] += np.sum((true == number) | ((found == number) & (true != 255)))
    print(f"| {name} |", *(f"{iou:.3f} |" for iou in shared / union), flush=True)


if __name__ == "__main__":
    parts = {"people": people, "fixed": fixed, "camvid": camvid}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--teacher", default="facebook/detr-resnet-50")
    parser.add_argument("--frames", type=int, default=101, help="of CamVid's val")
    parser.add_argument("--stills", type=int, default=100, help="of CamVid's train; 0 for no student")
    parser.add_argument("--steps", type=int, default=1200, help="of the student's training")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for part in arguments.only:
            parts[part](Path(scratch), arguments)
