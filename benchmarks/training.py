"""How fast one loader worker delivers clips, and how fast `evseg train` runs, on synthetic events.

The DSEC-sized sequence has uniformly random events, which compress worse than real ones.
"""

import tempfile
import time
from pathlib import Path

import cv2
import h5py
import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import evseg
from evseg.training.data.batches import RecordedClips
from evseg.training.data.recordings import index_recordings
from evseg.training.data.workers import in_workers
from evseg.training.preparation import initial_model, resolve
from evseg.training.recipe import load_recipe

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
    sources = index_recordings(dataset.splits["train"], model, recipe.in_memory, workers=0, progress=False)
    clips = RecordedClips(sources, model, resolve(recipe, model, sources))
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
    """The rate is that between the first and the last logged loss, so it leaves out the warm-up."""
    result = evseg.train(data, run, overwrite=True, validations=0, **keys)
    first, *_, last = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/loss")
    seconds = (last.wall_time - first.wall_time) / (last.step - first.step)
    segments, waiting = result.recipe.batch_size * result.recipe.clip_segments, result.seconds_waiting
    print(f"| {name} | {1000 * seconds:.0f} | {segments / seconds:,.0f} | {waiting / result.seconds:.0%} |")


def main() -> None:
    on_gpu = torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as scratch:
        dsec = write_dsec_sequence(Path(scratch, "zurich_city_00_a"), blosc=not on_gpu)
        motion, run = evseg.simulate("motion", Path(scratch, "motion"), scenes=6), Path(scratch, "run")
        if not on_gpu:
            print_loader_table(dsec, motion)
        print("| training | ms a step | segments/s | waiting for data |\n|---|---|---|---|")
        if on_gpu:
            print_training_row("`--recipe dsec`, uncompressed events", dsec, run, recipe="dsec", steps=25)
            lite = LITE | {"batch_size": 32, "in_memory": True, "steps": 60}
            print_training_row("kwyaf-lite, 32 clips of 8 segments at 346×260", motion, run, **lite)
        else:
            print_training_row("the defaults, on the motion scenes", motion, run, steps=10)


if __name__ == "__main__":
    main()
