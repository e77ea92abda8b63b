"""The main job: `evseg segment --no-video` with the paper's network at 640×440 and 10 Mev/s, file to PNG.

A yardstick is the time of a float32 2048×2048 matrix product in the same run. Weights do not affect speed.
The model is timed as a bare file, which torch runs, and with the int8 export that `train` leaves beside it.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import repeat

import numpy as np

from evseg import Events
from evseg.formats.stored import RecordingWriter
from evseg.inference.backends.cpu.lanes import HAS_BFLOAT16

WIDTH, HEIGHT, WINDOW_US, EVENTS_A_WINDOW = 640, 440, 50_000, 500_000
WITHOUT_BFLOAT16 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
}
"""These hold torch and Numba to AVX2. ONNX Runtime is not held, so its AVX2 figure needs such a CPU."""


def write_recording(path: Path, windows: int) -> Path:
    """Events spread evenly: the worst case for decompression, and for RRS, which can drop no key."""
    rng = np.random.default_rng(0)
    x, y, p = (rng.integers(limit, size=EVENTS_A_WINDOW, dtype=np.uint16) for limit in (WIDTH, HEIGHT, 2))
    t = np.sort(rng.integers(WINDOW_US, size=EVENTS_A_WINDOW))
    with RecordingWriter(path, WIDTH, HEIGHT) as writer:
        for index in range(windows):
            writer.add_events(Events(np.roll(x, index), y, t - t[0] + index * WINDOW_US, p))
    return path


def prepare(model: Path) -> None:
    """Writes the model and prints the yardstick, in a process whose memory the jobs do not inherit."""
    import torch

    from evseg.core.palette import default_colours
    from evseg.inference.export import pipeline
    from evseg.models.checkpoint import save_model
    from evseg.models.registry import build_model
    from evseg.models.spec import ModelSpec

    save_model(build_model(ModelSpec("kwyaf", tuple("abcdefghijk"), default_colours(11))), model)
    pipeline.Int8Agreement.suffices = lambda *_: True  # Random weights leave the classes nearly tied.
    beside = Path(shutil.copy(model, model.with_stem("exported")))
    pipeline.export(beside, beside.with_suffix(".onnx"), size=(160, 120))
    matrix = torch.randn(2048, 2048)
    print(min(repeat(lambda: matrix @ matrix, number=1, repeat=10)))


def segment(recording: Path, model: Path, environment: dict[str, str]) -> tuple[dict, float, float]:
    """The job's summary, its seconds from start to exit, and its peak memory in MB."""
    out, started = recording.with_name("out"), perf_counter()
    arguments = [recording, "--model", model, "--no-video", "--device", "cpu", "-o", out, "--overwrite"]
    command = [sys.executable, "-m", "evseg", "segment", *arguments]
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(job.pid, 0)
    assert status == 0
    return json.loads((out / "summary.json").read_text()), perf_counter() - started, usage.ru_maxrss / 1024


def main(folder: Path) -> None:
    model = folder / "model.safetensors"
    yardstick = float(subprocess.check_output([sys.executable, __file__, model]))
    recording = write_recording(folder / "long.h5", 100)
    exported = model.with_stem("exported")
    print(f"One yardstick is {1000 * yardstick:.0f} ms.\n")
    print("| model | masks | ms a mask | yardsticks | whole command | peak memory |\n" + "|---" * 6 + "|")
    first = write_recording(folder / "first.h5", 1)
    jobs = [("with its export", exported, {}), ("bare", model, {})]
    if HAS_BFLOAT16:
        jobs += [("bare, held to AVX2", model, WITHOUT_BFLOAT16)]
    for name, file, limits in jobs:
        segment(first, file, limits)  # Numba compiles its kernels once.
        summary, whole, peak = segment(recording, file, limits)
        each = summary["seconds"] / summary["windows"]
        figures = f"{1000 * each:.1f} | {each / yardstick:.2f} | {whole:.1f} s | {peak:.0f} MB"
        print(f"| {name} | {summary['windows']} | {figures} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        prepare(Path(sys.argv[1]))
    else:
        with TemporaryDirectory() as scratch:
            main(Path(scratch))
