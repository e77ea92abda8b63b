"""The main job: `evseg segment --no-video` with the paper's network at 640×440 and 10 Mev/s, file to PNG.

Weights do not affect speed. With torch installed, a model file runs there on the CPUs where that is faster.
A plain install runs the int8 export that `train` leaves beside it.
"""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from yardstick import median_run

from evseg import Events
from evseg.formats.stored import RecordingWriter
from evseg.inference.backends.cpu.lanes import HAS_AVX512

WIDTH, HEIGHT, WINDOW_US, EVENTS_A_WINDOW = 640, 440, 50_000, 500_000
ONLY_AVX2 = {
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
}
"""These hold torch and Numba to AVX2. ONNX Runtime has no such setting."""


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
    """Writes the model and its export, in a process whose memory the jobs do not inherit."""
    from evseg.core.palette import default_colours
    from evseg.inference.export import pipeline
    from evseg.models.checkpoint import save_model
    from evseg.models.registry import build_model
    from evseg.models.spec import ModelSpec

    save_model(build_model(ModelSpec("kwyaf", tuple("abcdefghijk"), default_colours(11))), model)
    pipeline.Int8Agreement.suffices = lambda *_: True  # Random weights leave the classes nearly tied.
    pipeline.export(model, model.with_suffix(".onnx"), size=(160, 120))


def segment(recording: Path, model: Path, environment: dict[str, str]) -> tuple[float, float, float]:
    """Seconds for each mask and from start to exit, and the peak memory in MB."""
    out, started = recording.with_name("out"), perf_counter()
    arguments = [recording, "--model", model, "--no-video", "--device", "cpu", "-o", out, "--overwrite"]
    command = [sys.executable, "-m", "evseg", "segment", *arguments]
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(job.pid, 0)
    assert status == 0
    whole, summary = perf_counter() - started, json.loads((out / "summary.json").read_text())
    return summary["seconds"] / summary["windows"], whole, usage.ru_maxrss / 1024


def main(folder: Path) -> None:
    model = folder / "model.safetensors"
    subprocess.run([sys.executable, __file__, model], check=True)
    recording, first = write_recording(folder / "long.h5", 100), write_recording(folder / "first.h5", 1)
    print(
        "| back end | ms a mask | yardstick | yardsticks | whole command | peak memory |\n" + "|---" * 6 + "|"
    )
    bare = Path(shutil.copy(model, folder / "bare.safetensors"))
    jobs = [
        ("torch, int8", model, {}),
        ("torch, no export", bare, {}),
        ("ONNX Runtime, int8", model.with_suffix(".onnx"), {}),
    ]
    if HAS_AVX512:
        jobs += [("torch, int8, held to AVX2", model, ONLY_AVX2)]
    for name, file, limits in jobs:
        segment(first, file, limits)  # Numba compiles its kernels once.
        (each, whole, peak), unit = median_run(partial(segment, recording, file, limits), itemgetter(0))
        figures = (
            f"{1000 * each:.1f} | {1000 * unit:.0f} ms | {each / unit:.2f} | {whole:.1f} s | {peak:.0f} MB"
        )
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        prepare(Path(sys.argv[1]))
    else:
        with TemporaryDirectory() as scratch:
            main(Path(scratch))
