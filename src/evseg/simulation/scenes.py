"""Writing many scenes at once: seeded, in parallel, and into a folder that appears only when whole."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import cv2
import numpy as np
from joblib import Parallel, delayed

from evseg.core.errors import InputError
from evseg.core.runtime.output import new_folder
from evseg.core.runtime.processes import end_with
from evseg.core.runtime.progress import progress_bar
from evseg.formats.splits import SPLITS


@dataclass(frozen=True)
class Slot:
    """One scene to write. `path` has no suffix, and its folder exists. `item` is what to show, if listed."""

    split: str
    index: int
    seed: int
    path: Path
    item: Any = None

    def rng(self) -> np.random.Generator:
        """Depends on nothing but the seed, the split and the index, so no two splits share a scene."""
        return np.random.default_rng([self.seed, crc32(self.split.encode()), self.index])


def require_sensor_size(width: int, height: int) -> None:
    if not 32 <= min(width, height) <= max(width, height) <= 4096:
        raise InputError(
            f"A simulated sensor is 32 to 4096 pixels a side, not {width}×{height}. Give a size."
        )


def split_scenes(scenes: int) -> dict[str, int]:
    """A tenth each for val and test. Test gets a scene before val does."""
    test, val = max(scenes // 10, scenes > 1), max(scenes // 10, scenes > 2)
    return {"train": scenes - val - test, "val": int(val), "test": int(test)}


def write_scenes(
    out: str | Path,
    write: Callable[[Slot], object],
    counts: Mapping[str, int | Sequence[Any]],
    *,
    seed: int = 0,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    products: Sequence[str] = SPLITS,
    inputs: Sequence[object] = (),
) -> Path:
    """Calls `write` for `counts[split]` slots, OUT/split/000000 and up, of each split.

    A list instead of a count gives a slot to each of its items.
    """
    items = {split: [None] * count if isinstance(count, int) else count for split, count in counts.items()}
    if not any(items.values()) or any(isinstance(count, int) and count < 0 for count in counts.values()):
        raise InputError("Ask for at least one scene.")
    with new_folder(Path(out), products, overwrite, verb="simulate", inputs=inputs) as folder:
        slots = [
            Slot(split, index, seed, folder / split / f"{index:06d}", item)
            for split, listed in items.items()
            for index, item in enumerate(listed)
        ]
        for parent in {slot.path.parent for slot in slots}:
            parent.mkdir(exist_ok=True)
        # joblib's workers do not re-run the caller's script, so it needs no __main__ guard.
        parallel = Parallel(
            1 if len(slots) == 1 else workers or -1,
            return_as="generator_unordered",
            initializer=end_with,
            initargs=(os.getpid(),),
        )
        with progress_bar("Simulating", len(slots), progress) as update:
            for _ in parallel(delayed(_write_on_one_thread)(write, slot) for slot in slots):
                update(advance=1)
    return Path(out)


def _write_on_one_thread(write: Callable[[Slot], object], slot: Slot) -> None:
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        write(slot)
    finally:
        cv2.setNumThreads(threads)
