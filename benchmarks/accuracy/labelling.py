"""`evseg label`: accuracy on simulated captures, speed and memory at 1 Mev/s, and real mask transfer."""

import os
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import evseg
from evseg.core.capture import Capture
from evseg.core.streams import MemoryTable
from evseg.formats.capture.folder import open_capture
from evseg.formats.stored import RecordingWriter

ROOT = Path(__file__).parents[2]
SHELF = ROOT.parent / "shared/data/shelf-rgbd"


def late(capture: Capture, offset: int) -> Capture:
    """The capture with its event clock `offset` µs ahead."""
    rigs = []
    for rig in capture.event_cameras:
        events = rig.recording.read()
        shifted = MemoryTable(replace(events, t=events.t + offset))
        rigs.append(replace(rig, recording=replace(rig.recording, events=shifted)))
    return replace(capture, event_cameras=tuple(rigs))


def score(capture: Capture, out: Path, method: str, mover_only: bool = False) -> tuple[float, float]:
    """Mean IoU over objects, where 255 counts as wrong, and median depth error. Averaged over cameras."""
    evseg.label(capture, out, method=method, overwrite=True)
    scores = []
    for rig in capture.event_cameras:
        truth = evseg.open_recording(
            capture.path.parents[1] / "truth" / capture.path.name / f"{rig.name}.h5"
        ).read()
        found = evseg.open_recording(out / f"{rig.name}.h5").read()
        ids = {truth.label[truth.instance.argmax()]} if mover_only else set(np.unique(truth.label)) - {0}
        pairs = [(truth.label == number, found.label == number) for number in ids]
        depth_error = np.abs(found.depth / truth.depth - 1)[found.depth > 0]
        scores.append((np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]), np.median(depth_error)))
    return np.mean(scores, axis=0)


def simulated(folder: Path, count: int, seconds: float, **options) -> list[Capture]:
    evseg.simulate("tabletop", folder, scenes=0, captures=count, duration=seconds, seed=11, **options)
    return [open_capture(path) for path in sorted((folder / "captures").iterdir())]


def accuracy(folder: Path, count: int, seconds: float) -> None:
    still = simulated(folder / "still", count, seconds)
    moving = simulated(folder / "moving", count // 4 + 1, seconds, moving_object=True)
    apart = [late(capture, 10_000 * (-1) ** number) for number, capture in enumerate(still)]
    blind = [replace(capture, trajectory=None) for capture in apart]
    print("| Captures | Method | Mean IoU | Worst capture | Median depth error |\n|---|---|---|---|---|")
    for name, captures, method in [
        ("One clock", still, "icp"),
        ("One clock, poses", still, "3d"),
        ("Clocks 10 ms apart, poses", apart, "3d"),
        ("Clocks 10 ms apart, no poses", blind, "3d"),
        (
            "The same, one frame in ten annotated",
            [replace(c, annotated=c.annotated[::10]) for c in blind],
            "3d",
        ),
        ("An object that moves on its own", moving, "icp"),
        ("An object that moves on its own", moving, "3d"),
    ]:
        iou, depth = np.transpose(
            [score(one, folder / "out", method, captures is moving) for one in captures]
        )
        print(f"| {name} | {method} | {iou.mean():.3f} | {iou.min():.3f} | {depth.mean():.2%} |", flush=True)


def played_to_and_fro(capture: Capture, folder: Path, passes: int) -> None:
    """Writes a longer capture in a moment, by running a short one forwards and backwards."""
    last, start, length = len(capture.t) - 1, capture.t[0], capture.t[-1] - capture.t[0]
    frames = last - np.abs(np.arange(passes * last + 1) % (2 * last) - last)
    for kind in ("rgb", "depth", "masks"):
        (folder / kind).mkdir(parents=True)
        for number, frame in enumerate(frames):
            os.link(capture.path / kind / f"{frame:06}.png", folder / kind / f"{number:06}.png")
    shutil.copy(capture.path / "camchain.yaml", folder)
    np.savetxt(folder / "timestamps.txt", start + np.arange(len(frames)) * length // last, "%d")
    poses = np.loadtxt(capture.path / "poses.txt")
    poses = poses[(poses[:, 0] > start / 1e6) & (poses[:, 0] < (start + length) / 1e6)]
    back = np.column_stack([(2 * start + length) / 1e6 - poses[::-1, 0], poses[::-1, 1:]])
    later = np.eye(8)[0] * length / 1e6
    np.savetxt(
        folder / "poses.txt", np.vstack([(poses, back)[n % 2] + n * later for n in range(passes)]), "%.6f"
    )
    (folder / "events").mkdir()
    for rig in capture.event_cameras:
        events = rig.recording.read(start, start + length)
        back = replace(events[::-1], t=2 * start + length - events.t[::-1], p=1 - events.p[::-1])
        with RecordingWriter(folder / f"events/{rig.name}.h5", rig.camera.width, rig.camera.height) as writer:
            for n in range(passes):
                writer.add_events(replace(part := (events, back)[n % 2], t=part.t + n * length))


def timed(*arguments: object) -> str:
    """The command's wall time and peak memory, start-up included."""
    # A child inherits its parent's peak, so a small process in between does the measuring.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    began = perf_counter()
    command = [sys.executable, "-c", measure, sys.executable, "-m", "evseg", *map(str, arguments)]
    kilobytes = int(subprocess.run(command, check=True, capture_output=True).stdout)
    return f"{perf_counter() - began:.1f} s | {kilobytes / 1024:.0f} MB"


def speed(folder: Path, lengths: tuple[int, ...]) -> None:
    options = {"event_rate": 1e6, "objects": 10, "trajectory": "general", "speed": 1.0, "light": "normal"}
    (capture,) = simulated(folder / "busy", 1, 0.5, **options)
    rate = np.mean([len(rig.recording.read()) for rig in capture.event_cameras]) / 0.5e6
    print(f"\n| 2 cameras at {rate:.2f} Mev/s each | Wall time | Peak memory |\n|---|---|---|")
    for seconds in lengths:
        played_to_and_fro(capture, long := folder / f"{seconds}s", 2 * seconds)
        command = "label", long, "-o", folder / "out", "--overwrite"
        print(f"| {seconds} s, poses | {timed(*command)} |")
        (long / "poses.txt").unlink()
        print(f"| {seconds} s, no poses | {timed(*command)} |", flush=True)


def real_transfer() -> None:
    sys.path.append(str(ROOT / "tests/support"))
    from shelf_views import read_shelf, transfer

    shelf = read_shelf(SHELF)
    print(
        "\n| Real views | Apart | Plain reprojection | evseg | evseg, holes included |\n|---|---|---|---|---|"
    )
    for name, pairs in [
        ("0 to 1", [(0, 1)]),
        ("Each to the next", zip(range(14), range(1, 15), strict=True)),
        ("0 to 14", [(0, 14)]),
    ]:
        metres, *shares = np.mean([list(vars(transfer(shelf, *pair)).values()) for pair in pairs], axis=0)
        print(f"| {name} | {100 * metres:.0f} cm |", *(f"{share:.1%} |" for share in shares))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--full", action="store_true", help="more and longer captures; takes about seven minutes"
    )
    full = parser.parse_args().full
    with TemporaryDirectory() as scratch:
        accuracy(Path(scratch), *((20, 1.0) if full else (5, 0.7)))
        speed(Path(scratch), (4, 40) if full else (10,))
    if SHELF.is_dir():
        real_transfer()
