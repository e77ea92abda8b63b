"""How fast one loader worker delivers clips, and how fast `evseg train` runs, on synthetic events.

The DSEC-sized sequence has uniformly random events, which compress worse than real ones.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import h5py
import numpy as np
import torch

import evseg
from evseg.training.clips import Clips
from evseg.training.preparation import initial_model, resolve
from evseg.training.recipe import load_recipe
from evseg.training.sources import open_sources
from evseg.training.workers import in_workers

DSEC_SECONDS, DSEC_RATE = 1.5, 10_000_000
WARM_UP = 5  # batches
LITE = {"arch": "kwyaf-lite", "crop": (346, 260), "clip_segments": 8, "drop_events": 0.3, "noise_hz": 1.0}


def write_dsec_sequence(folder: Path, blosc: bool) -> Path:
    rng, count = np.random.default_rng(0), int(DSEC_SECONDS * DSEC_RATE)
    t = np.sort(rng.integers(DSEC_SECONDS * 1e6, size=count, dtype=np.uint32))
    limits = {"x": (640, np.uint16), "y": (480, np.uint16), "p": (2, np.uint8)}
    columns = {name: rng.integers(limit, size=count, dtype=dtype) for name, (limit, dtype) in limits.items()}
    compression = {}
    if blosc:
        import hdf5plugin

        compression = hdf5plugin.Blosc("zstd", 1)
    (folder / "events/left").mkdir(parents=True)
    with h5py.File(folder / "events/left/events.h5", "w") as file:
        for name, values in {**columns, "t": t}.items():
            file.create_dataset(f"events/{name}", data=values, chunks=True, **compression)
        file["t_offset"], file["ms_to_idx"] = 0, np.searchsorted(t, np.arange(0, t[-1] + 1000, 1000))
    with h5py.File(folder / "events/left/rectify_map.h5", "w") as file:
        file["rectify_map"] = (np.indices((480, 640))[::-1].transpose(1, 2, 0) * 1.04 - 10).astype(np.float32)
    times = np.arange(0, DSEC_SECONDS * 1e6, 50_000)
    np.savetxt(folder / f"{folder.name}_semantic_timestamps.txt", times, "%d")
    (folder / "11classes").mkdir()
    for index in range(len(times)):
        mask = np.kron(rng.integers(11, size=(22, 32), dtype=np.uint8), np.ones((20, 20), np.uint8))
        cv2.imwrite(str(folder / f"11classes/{index:06d}.png"), mask)
    return folder


def loader_rate(data: Path, name: str | None, batch: int, batches: int, **keys) -> tuple[float, float]:
    """Clips a second from one worker process, and millions of events a second after augmentation."""
    recipe, dataset = load_recipe(name, **keys), evseg.open_dataset(data)
    model = initial_model(recipe, dataset)
    sources = open_sources(dataset.splits["train"], model, recipe.in_memory, workers=0, progress=False)
    clips = Clips(sources, model, resolve(recipe, model, sources))
    clips.batch(range(1))
    delivered = in_workers(
        clips.batch, [range(i * batch, (i + 1) * batch) for i in range(WARM_UP + batches)], 1
    )
    for _ in range(WARM_UP):
        next(delivered)
    began, events = time.perf_counter(), sum(len(next(delivered).events.cell) for _ in range(batches))
    seconds = time.perf_counter() - began
    return batch * batches / seconds, events / seconds / 1e6


def print_loader_table(dsec: Path, motion: Path) -> None:
    print("| one loader worker | clips/s | Mev/s out |\n|---|---|---|")
    rows = {
        "DSEC: 4 × 50 ms at 10 Mev/s, Blosc, rectified": loader_rate(dsec, "dsec", 1, 60, scale=(1, 1)),
        "the same, with the paper's random zoom": loader_rate(dsec, "dsec", 1, 60),
        "motion scenes: 8 × 50 ms at 346×260, from disk": loader_rate(motion, None, 16, 10, **LITE),
        "the same, `in_memory`": loader_rate(motion, None, 16, 30, **LITE, in_memory=True),
    }
    for name, (clips, events) in rows.items():
        print(f"| {name} | {clips:.0f} | {events:.0f} |")
    print()


def print_training_row(name: str, data: Path, run: Path, **keys) -> None:
    result = evseg.train(data, run, overwrite=True, validations=0, **keys)
    waiting = result.seconds_waiting / result.seconds
    print(f"| {name} | {result.steps} | {result.segments_per_second:,.0f} | {waiting:.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="of training for each row")
    parser.add_argument("--no-blosc", action="store_true", help="where hdf5plugin is absent")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        dsec = write_dsec_sequence(Path(scratch, "zurich_city_00_a"), not arguments.no_blosc)
        motion, run = evseg.simulate("motion", Path(scratch, "motion"), scenes=12), Path(scratch, "run")
        if not arguments.no_blosc:
            print_loader_table(dsec, motion)
        print("| training, warm-up included | steps | segments/s | waiting for data |\n|---|---|---|---|")
        budget = {"minutes": arguments.seconds / 60}
        if torch.cuda.is_available():
            lite = LITE | budget | {"batch_size": 32, "in_memory": True}
            print_training_row("kwyaf-lite, 32 clips of 8 segments at 346×260", motion, run, **lite)
            print_training_row("`--recipe dsec`", dsec, run, recipe="dsec", **budget)
        else:
            print_training_row("the defaults, on the motion scenes", motion, run, **budget)


if __name__ == "__main__":
    main()
