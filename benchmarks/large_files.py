"""Time and peak memory of `info` and `convert` on 500 M simulated events, and how fast small jobs answer.

    python benchmarks/large_files.py [MILLIONS OF EVENTS]

It needs 5 GB of temporary space.
"""

import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

WIDTH, HEIGHT, CHUNK_EVENTS, CHUNK_US = 640, 480, 1_000_000, 100_000


def write_events(path, millions):
    """Uniform noise at 10 Mev/s, the worst case for compression."""
    import numpy as np

    from evseg import Events
    from evseg.formats.cameras.raw_writer import write_raw

    rng = np.random.default_rng(0)
    x, y, t, p = (rng.integers(0, limit, CHUNK_EVENTS) for limit in (WIDTH, HEIGHT, CHUNK_US, 2))
    first = Events(x, y, np.sort(t), p)
    chunks = (Events(first.x, first.y, first.t + number * CHUNK_US, first.p) for number in range(millions))
    write_raw(path, WIDTH, HEIGHT, chunks)


def slice_seconds(path, millions):
    from evseg import open_recording

    recording, times = open_recording(path), []
    for number in range(9):
        middle, start = millions * CHUNK_US // 2 + number * 77_777, time.perf_counter()
        recording.read(middle, middle + 50_000)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run(*arguments):
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "evseg", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"evseg {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def report(job, seconds, megabytes):
    print(f"| {job} | {seconds:.2f} | {megabytes:.0f} |", flush=True)


def main(millions=500):
    print("| job | seconds | peak MB |\n|---|---|---|")
    # A child's peak counts its parent's, so this process leaves the heavy work to a helper.
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as helper:
        small, raw, stored = (Path(folder) / name for name in ("small.raw", "large.raw", "large.h5"))
        helper.submit(write_events, small, 1).result()
        report("`evseg --help`", *min(run("--help") for _ in range(2)))
        report("`info`, 1 M events of EVT3", *min(run("info", small) for _ in range(2)))
        helper.submit(write_events, raw, millions).result()
        report(f"`info`, {millions} M events of EVT3", *run("info", raw))
        report(f"`convert`, {millions} M events from EVT3 to HDF5", *run("convert", raw, stored))
        raw.unlink()
        report(f"`info`, {millions} M events of HDF5", *run("info", stored))
        seconds = helper.submit(slice_seconds, stored, millions).result()
        print(f"| 50 ms (500,000 events) from the middle of that file | {seconds:.3f} | |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
