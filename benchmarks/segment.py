"""`evseg segment` with the bundled models, video included, on simulated 346×260 events.

Each row is one whole command in a new process. Name model files to time those instead.
Only the yardstick needs torch.
"""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import NamedTuple

import numpy as np
from yardstick import median_run

from evseg import Events, convert, open_recording
from evseg.formats.stored import RecordingWriter

SIZE, SCENE_US = (346, 260), 2_000_000


def write_inputs(folder: Path) -> None:
    from evseg.simulation.motion.simulate import demo_recording
    from evseg.simulation.tabletop.simulate import simulate_tabletop

    scene = demo_recording().read()
    scene = Events(scene.x, scene.y, scene.t, scene.p)
    write(folder / "short.h5", scene, 1, SCENE_US)
    write(folder / "long.h5", scene, 10, SCENE_US)
    simulate_tabletop(folder / "tabletop", scenes=1, unknown=0, captures=0, objects=6)
    write(folder / "table.h5", open_recording(next(folder.glob("tabletop/*/*.h5"))).read(), 10, 1_000_000)
    write(folder / "sparse.h5", scene.between(None, 100_000), 10, 10_000_000)
    with RecordingWriter(folder / "large.h5", 1280, 720) as writer:  # The scene, enlarged, at 20 Mev/s.
        rng, count = np.random.default_rng(0), 20 * SCENE_US
        for rows in np.array_split(np.arange(count) * len(scene) // count, 40):
            x = (scene.x[rows] + rng.random(len(rows))) * 1280 // SIZE[0]
            y = (scene.y[rows] + rng.random(len(rows))) * 720 // SIZE[1]
            writer.add_events(Events(x.astype(int), y.astype(int), scene.t[rows], scene.p[rows]))
    convert(folder / "large.h5", folder / "large.raw")
    with RecordingWriter(folder / "noise.h5", 1280, 720) as writer:
        for start in range(0, SCENE_US, 50_000):
            x, y, t, p = (rng.integers(limit, size=1_000_000) for limit in (1280, 720, 50_000, 2))
            writer.add_events(Events(x, y, start + np.sort(t), p))
    for number in range(40):
        write(folder / f"many/{number}.h5", scene.between(number * 40_000, number * 40_000 + 200_000), 1, 0)


def write(path: Path, events: Events, repeats: int, every_us: int) -> None:
    path.parent.mkdir(exist_ok=True)
    with RecordingWriter(path, *SIZE) as writer:
        for repeat in range(repeats):
            writer.add_events(replace(events, t=events.t + repeat * every_us))


class Timing(NamedTuple):
    """Seconds to the first mask, to the end and for each mask, and the peak memory in MB."""

    first: float
    whole: float
    each: float
    real_time_factor: float
    peak: float


def run(source: Path, *flags: str) -> Timing:
    with TemporaryDirectory(dir=source.parent) as out:
        command = [sys.executable, "-m", "evseg", "segment", source, "-o", out, *flags]
        began, job = perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while not any(Path(out).rglob("000000.png")) and perf_counter() - began < 60:
            sleep(0.01)
        first = perf_counter() - began
        _, status, usage = os.wait4(job.pid, 0)
        whole = perf_counter() - began
        assert status == 0
        done = [json.loads(file.read_text()) for file in Path(out).rglob("summary.json")]
    masks, seconds = (sum(one[key] for one in done) for key in ("windows", "seconds"))
    recorded = sum(one["end_us"] - one["start_us"] for one in done) / 1e6
    return Timing(first, whole, seconds / masks, recorded / seconds, usage.ru_maxrss / 1024)


def main(folder: Path, motion: str = "motion", tabletop: str = "tabletop") -> None:
    subprocess.run([sys.executable, __file__, "--inputs", folder], check=True)  # keeps this process small
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
    cold = run(folder / "short.h5", "--model", motion)
    print(f"With no kernels compiled yet, the first mask takes {cold.first:.1f} s.\n")
    columns = "job | first mask | whole command | ms a mask | yardsticks | × real time | peak memory"
    print(f"| {columns} |\n" + "|---" * 7 + "|")
    for name, source, flags in [
        ("`motion`, 2 s", "short.h5", [motion]),
        ("`motion`, 20 s", "long.h5", [motion]),
        ("`motion`, 20 s, `--events`", "long.h5", [motion, "--events"]),
        ("`motion`, 1280×720 at 20 Mev/s, 2 s of noise, `--no-video`", "noise.h5", [motion, "--no-video"]),
        ("`motion`, the same of a slow scene", "large.h5", [motion, "--no-video"]),
        ("`motion`, that scene as EVT3", "large.raw", [motion, "--no-video"]),
        ("`motion`, that scene with video", "large.h5", [motion]),
        ("`tabletop`, 10 s", "table.h5", [tabletop]),
        ("`motion`, 90 s with 1 s of events", "sparse.h5", [motion]),
        ("`motion`, a folder of 40 × 0.2 s", "many", [motion]),
    ]:
        job = partial(run, folder / source, "--model", *flags)
        job()  # Numba compiles its kernels once.
        (first, whole, each, factor, peak), unit = median_run(job, attrgetter("each"))
        speed = f"{1000 * each:.1f} | {each / unit:.2f} | {factor:.1f}"
        print(f"| {name} | {first:.2f} s | {whole:.1f} s | {speed} | {peak:.0f} MB |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inputs"]:
        write_inputs(Path(sys.argv[2]))
    else:
        with TemporaryDirectory() as scratch:
            main(Path(scratch), *sys.argv[1:])
