"""One recording through a segmenter and into a folder of files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from numba.core.event import Event, Listener, install_listener

from evseg.core.errors import InputError
from evseg.core.recording import Recording
from evseg.core.runtime.progress import progress_bar
from evseg.core.runtime.stopwatch import Stopwatch
from evseg.core.runtime.threads import write_behind
from evseg.core.streams import EventTable
from evseg.inference.job import outputs
from evseg.inference.job.summary import COMPILING, RecordingSummary
from evseg.inference.segmentation import Segmentation
from evseg.inference.segmenter import Segmenter


class _CompileTimer(Listener):
    """Makes Numba's compiling, which only a first run does, a stage of its own. One lock covers it."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self._stages: list[ExitStack] = []

    def on_start(self, event: Event) -> None:
        self._stages.append(ExitStack())
        self._stages[-1].enter_context(self._stopwatch.stage(COMPILING))

    def on_end(self, event: Event) -> None:
        if self._stages:  # Another thread may have begun to compile before this job did.
            self._stages.pop().close()


@dataclass(frozen=True)
class Job:
    segmenter: Segmenter
    events: bool
    video: bool

    def run(
        self, recording: Recording, folder: Path, out: Path, identity: dict[str, Any], progress: bool
    ) -> RecordingSummary:
        """Writes into `folder`, which is about to become `out`. One thread reads ahead, one writes behind."""
        segmenter, stopwatch, began = self.segmenter, Stopwatch(), perf_counter()
        total = len(recording.events) if isinstance(recording.events, EventTable) else None
        windows = events = start = 0
        with (
            install_listener("numba:compile", _CompileTimer(stopwatch)),
            self._writer(recording, folder, stopwatch) as write,
            write_behind(write) as write_later,
            progress_bar("Segmenting", total, progress) as update,
        ):
            for windows, result in enumerate(segmenter.run(recording, stopwatch), 1):
                write_later(result)
                start = result.start if windows == 1 else start
                events += len(result.window.events)
                update(completed=events, description=f"Segmenting {(result.end - start) / 1e6:.1f} s")
            if not windows:
                raise InputError(f"{recording.path} holds no events, so there is nothing to segment.")
        (height, width), end = result.mask.shape, int(result.window.events.t[-1])
        seconds = perf_counter() - began - stopwatch.seconds.get(COMPILING, 0)
        return RecordingSummary(
            out, identity, segmenter.classes, segmenter.colours, segmenter.network.device, width, height,
            windows, events, start, end, seconds, dict(stopwatch.seconds),
        )  # fmt: skip

    @contextmanager
    def _writer(self, recording: Recording, folder: Path, stopwatch: Stopwatch) -> Iterator[outputs.Write]:
        network = self.segmenter.network
        files = {"write masks": outputs.mask_files(folder, network.spec.colours)}
        if network.spec.output == "instances":
            files["write instances"] = outputs.instance_files(folder)
        if self.events:
            files["write events"] = outputs.events_file(folder, recording, network.spec.classes)
        if self.video:
            files["write video"] = outputs.overlay_file(folder, network, self.segmenter.settings.window_us)

        def write(result: Segmentation) -> None:
            for stage, write_one in writers.items():
                with stopwatch.stage(stage):
                    write_one(result)

        with ExitStack() as stack:
            writers = {stage: stack.enter_context(file) for stage, file in files.items()}
            yield write
