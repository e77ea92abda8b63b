"""The live loop. One thread reads, one runs the network, and the caller's takes the results.

None waits for the next. A stage that falls behind skips what is stale, so results stay in the present.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Condition, Event, Lock, Thread
from typing import Any, Generic, TypeVar

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.runtime.output import new_file
from evseg.core.runtime.threads import write_behind
from evseg.core.windows import Window
from evseg.formats.stored import RecordingWriter
from evseg.inference.backends.load import ModelSource
from evseg.inference.live.feed import LiveFeed
from evseg.inference.live.sources import Packet, Source, open_source
from evseg.inference.segmentation import Segmentation
from evseg.inference.segmenter import Segmenter
from evseg.inference.stream import Stream
from evseg.inference.tracking import tracker

Item = TypeVar("Item")

_STALE_S = 0.075  # What has waited this long since its window's end gives way to anything newer.
_MOST_WAITING = 64
_PACKETS_A_WRITE = 20
_SOURCE_CLOSING_S = 2.0


@dataclass(frozen=True)
class LiveResult:
    segmentation: Segmentation
    t: int
    """The window's end on the camera's clock, in µs. The segmentation's times run on through a reset."""
    latency: float
    """Seconds from the window's end until this result was handed over."""
    skipped: int
    """Windows passed over so far, because the network or the caller was too slow."""
    late_events: int
    """Events so far that the source delivered only after their window had been closed."""


def live(
    source: Source = None,
    model: ModelSource | Segmenter = "motion",
    *,
    record: str | Path | None = None,
    repeat: bool = False,
    device: str | None = None,
    arch: str | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Generator[LiveResult, None, None]:
    """Results of a camera, or of a recording replayed at its own pace, until it ends or the caller stops.

    `source` is "inivation" or "prophesee", with ":SERIAL" to choose among several; None for any camera; a
    recording, which `repeat` starts again; or chunks of events, with `size=`, and None whenever none came.
    `record` names an .h5 file for every event, those of skipped windows too.
    """
    segmenter = model if isinstance(model, Segmenter) else Segmenter(model, device=device, arch=arch)
    inputs: list[object] = [source.path if isinstance(source, Recording) else source, model]
    with (
        open_source(source, repeat, segmenter.settings.window_us, **reading) as (camera, packets),
        _recorder(record, camera, overwrite, inputs) as write,
    ):
        _warm_up(segmenter, camera)
        yield from _Loop(*segmenter.open_live(camera), write).run(packets)


class _Handover(Generic[Item]):
    """Items on their way to the next thread, each with the `time.monotonic()` of its window's end."""

    def __init__(self) -> None:
        self.skipped = 0
        self._items: deque[tuple[Item, float]] = deque()
        self._changed, self._closed = Condition(), False

    def put(self, item: Item, due: float) -> None:
        with self._changed:
            self._items.append((item, due))
            self._skip_stale()
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def __iter__(self) -> Iterator[tuple[Item, float]]:
        while True:
            with self._changed:
                while not (self._items or self._closed):
                    self._changed.wait(0.5)  # On Windows, an endless wait would not notice Ctrl-C.
                if not self._items:
                    return
                self._skip_stale()
                taken = self._items.popleft()
            yield taken

    def _skip_stale(self) -> None:
        oldest = time.monotonic() - _STALE_S
        while len(self._items) > _MOST_WAITING or (len(self._items) > 1 and self._items[0][1] < oldest):
            self._items.popleft()
            self.skipped += 1


class _Loop:
    def __init__(self, feed: LiveFeed, stream: Stream[Segmentation], write: Callable[[Events], None]) -> None:
        self._feed, self._stream, self._write = feed, stream, write
        self._windows: _Handover[tuple[Window, int]] = _Handover()
        self._results: _Handover[tuple[Segmentation, int]] = _Handover()
        self._stopped, self._writing = Event(), Lock()
        self._errors: list[Exception] = []
        self._late_events = 0

    def run(self, packets: Iterator[Packet]) -> Iterator[LiveResult]:
        reader = self._start(lambda: self._read(packets), self._windows)
        network = self._start(self._segment, self._results)
        try:
            for (result, shift), due in self._results:
                skipped = self._windows.skipped + self._results.skipped
                yield LiveResult(
                    result, result.end - shift, time.monotonic() - due, skipped, self._late_events
                )
        finally:
            with self._writing:
                self._stopped.set()
            self._windows.close()
            network.join()
            reader.join(_SOURCE_CLOSING_S)  # A caller's own source may block for ever.
        if self._errors:
            raise self._errors[0]

    def _start(self, work: Callable[[], None], output: _Handover[Any]) -> Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._errors.append(error)
            finally:
                output.close()

        thread = Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _read(self, packets: Iterator[Packet]) -> None:
        shift = 0
        for events, until, wall, shift in packets:
            in_time = events.between(self._feed.closed_until, None)
            self._late_events += len(events) - len(in_time)
            for window in self._feed.push(in_time) + self._feed.advance(until):
                self._windows.put((window, shift), wall - max(until - window.end, 0) / 1e6)
            with self._writing:
                if self._stopped.is_set():
                    return
                self._write(events)
        for window in self._feed.flush():
            self._windows.put((window, shift), time.monotonic())

    def _segment(self) -> None:
        for (window, shift), due in self._windows:
            if self._stopped.is_set():
                return
            (result,) = self._stream.segment([window], _later(self._feed.recording, shift))
            self._results.put((result, shift), due)


def _later(recording: Recording, shift: int) -> Recording:
    """A replay that repeats shows its frames again, too."""
    if not (shift and (frames := recording.frames)):
        return recording
    return replace(recording, frames=replace(frames, t=frames.t + shift))


@contextmanager
def _recorder(
    path: str | Path | None, camera: Recording, overwrite: bool, inputs: list[object]
) -> Iterator[Callable[[Events], None]]:
    """What was recorded cannot be recorded again, so the file is kept however the stream ends."""
    if path is None:
        yield lambda _: None
        return
    if (path := Path(path)).suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"{path}: a live stream is recorded as .h5. `evseg convert` gives other formats.")
    ending, recorded = None, False
    batch: list[Events] = []

    def write(events: Events) -> None:
        """Handing over each packet by itself would hold the reader up."""
        nonlocal recorded
        if len(events):
            batch.append(Events(events.x, events.y, events.t, events.p))
            recorded = True
        if len(batch) == _PACKETS_A_WRITE:
            add(Events.concatenate(batch))
            batch.clear()

    with ExitStack() as stack:
        file = stack.enter_context(new_file(path, overwrite, verb="live", inputs=inputs))
        writer = RecordingWriter(
            file, camera.width, camera.height, camera=camera.camera, rectify_map=camera.rectify_map
        )
        add = stack.enter_context(write_behind(stack.enter_context(writer).add_events))
        try:
            yield write
        except BaseException as error:
            if not recorded:
                raise
            ending = error
        add(Events.concatenate(batch))
    if ending is not None:
        raise ending


def _warm_up(segmenter: Segmenter, camera: Recording) -> None:
    """Loads every kernel on a stream of its own, so that the first windows are not the slowest."""
    feed, stream = segmenter.open_live(camera)
    count = segmenter.settings.window_events or 1000
    x, y, p = (np.arange(count) % limit for limit in (camera.width, camera.height, 2))
    x[::2] = y[::2] = 0  # A hot pixel wakes the filters too.
    start = 0 if camera.frames is None else int(camera.frames.t[0])
    windows = feed.push(Events(x, y, start + np.arange(count) * segmenter.settings.window_us // count, p))
    for result in stream.segment(windows + feed.flush(), camera):
        result.picture()
    if segmenter.network.spec.output == "instances":
        tracker.warm_up()
