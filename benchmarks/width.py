"""Every verb through the command line and through Python, on small and large simulated inputs.

Each timing is a new process, on a second run so that Numba's kernels are compiled. The Python timing leaves
out imports. The baseline is the time that the input lasts, so a ratio above 1 is faster than real time.
Name verbs to run only those. A peer does the same job on the same file, if it is installed:

    pip install --target peers --no-deps faery
    PYTHONPATH=peers python benchmarks/width.py
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import evseg
from evseg.formats.stored import RecordingWriter


@dataclass
class Job:
    verb: str
    source: str
    description: str
    lasts: float | None
    """Seconds of events that the job reads or makes."""
    out: str = "out"
    options: dict = field(default_factory=dict)
    peer: Callable[[str, str], object] | None = None
    """Named for the module that it uses."""

    def command(self) -> list[str]:
        words = [self.verb, self.source]
        for name, value in self.options.items():
            flag = f"--{name.replace('_', '-')}"
            words += {"True": [flag], "False": [f"--no-{flag[2:]}"]}.get(str(value), [flag, str(value)])
        output = {"info": [], "evaluate": [], "convert": [self.out]}.get(self.verb, ["-o", self.out])
        return [sys.executable, "-m", "evseg", *words, *output]

    def call(self) -> float:
        function = getattr(evseg, self.verb)
        arguments = [self.source] if self.verb in ("info", "evaluate") else [self.source, self.out]
        import_module("numba")  # A reader would import it only once called.
        if self.verb in ("segment", "evaluate", "reconstruct"):
            evseg.Segmenter()  # These would import their back end only once called.
        began = perf_counter()
        function(*arguments, **self.options)
        return perf_counter() - began

    @property
    def peer_module(self) -> str | None:
        module = self.peer and self.peer.__name__.rpartition("_")[0]
        return module if module and find_spec(module) else None

    def call_peer(self) -> float:
        import_module(self.peer_module)
        began = perf_counter()
        self.peer(self.source, self.out)
        return perf_counter() - began


def faery_info(source: str, _: str) -> int:
    import faery

    return sum(int(chunk["on"].sum()) for chunk in faery.events_stream_from_file(source))


def faery_convert(source: str, out: str) -> None:
    import faery

    faery.events_stream_from_file(source).to_file(out)


def faery_view(source: str, out: str) -> None:
    import faery

    windows = faery.events_stream_from_file(source).regularize(frequency_hz=20.0)
    windows.render(decay="window", tau="00:00:00.050000", colormap=faery.colormaps.managua).to_file(out)


def dv_processing_info(source: str, _: str) -> int:
    import dv_processing

    recording = dv_processing.io.MonoCameraRecording(source)
    return sum(int(batch.numpy()["polarity"].sum()) for batch in iter(recording.getNextEventBatch, None))


SMALL, DENSE, SPARSE = "346×260, 1 s", "1280×720, 50 Mev/s, 1 s", "346×260, 1 kev/s, 60 s"
JOBS = [
    Job("info", "small.h5", SMALL, 1),
    Job("info", "dense.raw", DENSE, 1, peer=faery_info),
    Job("info", "medium.aedat4", "640×480, 10 Mev/s, 1 s, AEDAT 4", 1, peer=dv_processing_info),
    Job("convert", "small.raw", f"{SMALL}, to CSV", 1, "out.csv", peer=faery_convert),
    Job("convert", "dense.raw", f"{DENSE}, to HDF5", 1, "out.h5"),
    Job("view", "small.raw", SMALL, 1, "out.mp4", peer=faery_view),
    Job("view", "dense.raw", DENSE, 1, "out.mp4", peer=faery_view),
    Job("view", "sparse.raw", SPARSE, 60, "out.mp4", peer=faery_view),
    Job("reconstruct", "small.h5", SMALL, 1, "out.mp4"),
    Job("segment", "small.h5", SMALL, 1),
    Job("segment", "dense.raw", DENSE, 1),
    Job("segment", "dense.raw", f"{DENSE}, `--events`", 1, options={"events": True}),
    Job("segment", "sparse.h5", SPARSE, 60),
    Job("segment", "scenes/train", "48 files of 0.25 s", 12),
    Job("evaluate", "small.h5", SMALL, 1, options={"model": "motion"}),
    Job("evaluate", "scenes/train", "48 files of 0.25 s", 12, options={"model": "motion"}),
    Job("label", "short/captures/000000", "two cameras, 1 s", 1),
    Job("label", "long/captures/000000", "two cameras, 1 Mev/s each, 10 s", 10),
    Job("simulate", "motion", "`motion`, 20 scenes of 1 s", 20, options={"scenes": 20}),
    Job("simulate", "tabletop", "`tabletop`, 11 scenes of 1 s", 11, options={"captures": 0}),
    Job("train", "scenes", "20 steps of the defaults", None, options={"steps": 20}),
    Job("export", "motion", "`motion`", None, "out.onnx"),
]


def write_noise(path: str, width: int, height: int, rate: int, seconds: int) -> None:
    rng, step_us = np.random.default_rng(0), 100_000
    with RecordingWriter(Path(path), width, height) as writer:
        for start in range(0, seconds * 1_000_000, step_us):
            x, y, t, p = (rng.integers(limit, size=rate // 10) for limit in (width, height, step_us, 2))
            writer.add_events(evseg.Events(x, y, start + np.sort(t), p))


def write_inputs() -> None:
    evseg.simulate("motion", "scenes", scenes=60, seconds=0.25, seed=7)
    next(evseg.simulate("motion", "one", scenes=1, seed=8).glob("train/*.h5")).rename("small.h5")
    write_noise("sparse.h5", 346, 260, 1000, 60)
    write_noise("dense.h5", 1280, 720, 50_000_000, 1)
    for name in ("small", "sparse", "dense"):
        evseg.convert(f"{name}.h5", f"{name}.raw")
    if find_spec("faery"):  # evseg writes no AEDAT 4.
        write_noise("medium.h5", 640, 480, 10_000_000, 1)
        evseg.convert("medium.h5", "medium.raw")
        faery_convert("medium.raw", "medium.aedat4")
    one_capture = {"scenes": 0, "unknown": 0, "captures": 1, "seed": 9}
    evseg.simulate("tabletop", "short", duration=1, **one_capture)
    evseg.simulate("tabletop", "long", duration=10, event_rate=1e6, **one_capture)


def run(command: list[str], job: Job) -> tuple[float, float, bytes]:
    """Seconds, the peak memory of the largest process in MB, and what the command printed."""
    shutil.rmtree(job.out) if Path(job.out).is_dir() else Path(job.out).unlink(missing_ok=True)
    began, process = perf_counter(), subprocess.Popen(command, stdout=subprocess.PIPE)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return perf_counter() - began, usage.ru_maxrss / 1024, printed


def main(verbs: list[str]) -> None:
    this = [sys.executable, __file__]
    subprocess.run([*this, "--inputs"], check=True)  # a child would inherit this process's peak memory
    print("| verb | input | command | Python | × real time | peak memory | peer |\n" + "|---" * 7 + "|")
    warmed = set()
    for number, job in enumerate(JOBS):
        if (verbs and job.verb not in verbs) or (job.source.endswith(".aedat4") and not find_spec("faery")):
            continue
        if job.verb not in warmed:
            warmed.add(job.verb)
            run(job.command(), job)
        whole, peak, _ = run(job.command(), job)
        inner = float(run([*this, "--call", str(number)], job)[2].split()[-1])
        ratio = f"{job.lasts / inner:.1f}" if job.lasts else ""
        peer = ""
        if job.peer_module:
            seconds = float(run([*this, "--peer", str(number)], job)[2].split()[-1])
            peer = f"{job.peer_module}, {seconds:.2f} s"
        figures = f"{whole:.1f} s | {inner:.2f} s | {ratio} | {peak:.0f} MB | {peer}"
        print(f"| `{job.verb}` | {job.description} | {figures} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--inputs"]:
            write_inputs()
        case ["--call", number]:
            print(JOBS[int(number)].call())
        case ["--peer", number]:
            print(JOBS[int(number)].call_peer())
        case verbs:
            with TemporaryDirectory() as scratch:
                os.chdir(scratch)
                main(verbs)
