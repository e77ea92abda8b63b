"""The streaming segmenter: windows of events go in, masks and labelled events come out."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.palette import Colour, recoloured
from evseg.core.recording import Recording
from evseg.core.runtime.stopwatch import Stopwatch
from evseg.core.runtime.threads import read_ahead
from evseg.core.voxels import voxelize
from evseg.core.windows import cut_windows
from evseg.formats.open import open_recording
from evseg.formats.source import Hints
from evseg.formats.validation.jumps import without_endless_gaps
from evseg.inference.backends.load import ModelSource, load_network
from evseg.inference.live.feed import LiveFeed, camera_recording, own_copy
from evseg.inference.pictures.frames import Frames
from evseg.inference.pictures.reconstructor import Reconstructor
from evseg.inference.segmentation import Segmentation
from evseg.inference.stream import Stream, checked_view
from evseg.models.spec import InputSettings


class Segmenter:
    """Segments recordings with `run`, or one live stream with `push`.

    `model` is a bundled model's name, a model file or a loaded model. `size` (width, height) and
    `rectify_map` describe the live camera. `window_us` or `window_events` replaces the model's own window.
    `arch` names the model's architecture again, if it comes from outside evseg. `colours` go by class name.
    With `pictures`, results are drawn over pictures that are reconstructed from the events.
    """

    def __init__(
        self,
        model: ModelSource = "motion",
        *,
        size: tuple[int, int] | str | None = None,
        rectify_map: np.ndarray | None = None,
        window_us: int | None = None,
        window_events: int | None = None,
        device: str | None = None,
        arch: str | None = None,
        colours: Mapping[str, str | Colour] | None = None,
        pictures: bool = False,
    ) -> None:
        self.network = load_network(model, device, arch)
        spec, self._on_pictures = self.network.spec, pictures
        spec.require_masks()
        self.classes, self.colours = spec.classes, recoloured(spec.classes, spec.colours, colours or {})
        self.network = replace(self.network, spec=replace(spec, colours=self.colours))
        self.settings = _with_window(self.network.spec.inputs, window_us, window_events)
        self._backend = lru_cache(1)(self.network.open)  # Streams of one size share a back end.
        self._reconstructor = cache(partial(Reconstructor, device=self.network.device))
        self._live = None
        if (size := Hints.parse(size).size) is not None:
            self._live = self.open_live(camera_recording(size, rectify_map))
        voxelize(Events(*np.zeros((4, 1), int)), 1, 1)  # Numba starts up now, not while a camera waits

    def run(
        self, recording: Recording | str | Path, stopwatch: Stopwatch | None = None
    ) -> Iterator[Segmentation]:
        """One result for each window, from the first event to the last. Another thread reads ahead."""
        recording = recording if isinstance(recording, Recording) else open_recording(recording)
        stopwatch = stopwatch or Stopwatch()
        stream = self._open(recording, stopwatch)
        window_us, count = self.settings.window_us, self.settings.window_events
        chunks = recording if count else without_endless_gaps(recording.path, recording, window_us)
        windows = cut_windows(chunks, window_us, count)
        early = read_ahead(stopwatch.timed("read", windows))
        yield from stream.segment(stopwatch.timed("wait for reading", early), recording)

    def push(self, events: Events | np.ndarray) -> list[Segmentation]:
        """The windows that these events complete. How a stream is cut into chunks changes nothing.

        A structured array from a camera's driver will do, with fields x, y, t or timestamp, p or polarity.
        """
        feed, stream = self._require_live()
        return list(stream.segment(feed.push(own_copy(events)), feed.recording))

    def advance(self, t: int) -> list[Segmentation]:
        """The windows that end by `t`, in µs on the events' clock, when no events come to close them.

        Here as in `push`, only the first few windows of a silence get a result. A window of a count is cut
        short once no event has come for the model's `window_us`.
        """
        feed, stream = self._require_live()
        return list(stream.segment(feed.advance(int(t)), feed.recording))

    def push_frame(self, t: int, image: np.ndarray) -> None:
        """A camera frame, for a model that reads them. Push it before the events that follow it."""
        self._require_live()[0].push_frame(t, image)

    def flush(self) -> list[Segmentation]:
        """The last, partial window. The next `push` starts a new stream, on any clock."""
        feed, stream = self._require_live()
        results = list(stream.segment(feed.flush(), feed.recording))
        self._live = self.open_live(feed.camera)
        return results

    def open_live(self, camera: Recording) -> tuple[LiveFeed, Stream[Segmentation]]:
        """The two halves of a new live stream, which different threads may drive."""
        feed = LiveFeed(camera, self.settings, self.network.segments)
        return feed, self._open(camera, Stopwatch(), live=True)

    def _require_live(self) -> tuple[LiveFeed, Stream[Segmentation]]:
        if self._live is None:
            raise InputError("A live stream needs its sensor's size: Segmenter(model, size=(width, height)).")
        return self._live

    def _open(self, recording: Recording, stopwatch: Stopwatch, live: bool = False) -> Stream[Segmentation]:
        view = checked_view(recording, self.settings)
        backend = self._backend(view.width, view.height, live)
        frames = None
        if (reads_frames := "frame" in self.network.needs) or self._on_pictures:
            frames = Frames(view, self._reconstructor, recorded=reads_frames and not self.settings.pictures)
        return Stream(self.network, backend, self.settings, view, stopwatch, frames)


def _with_window(settings: InputSettings, window_us: int | None, window_events: int | None) -> InputSettings:
    """A window that the user chose is what the network reads, whatever the pace of the scene."""
    if window_us is not None and window_events is not None:
        raise InputError("Give a window's duration or its number of events, not both.")
    if window_events is not None:
        return replace(settings, window_events=round(window_events), follow_motion=False)
    if window_us is not None:
        return replace(settings, window_us=round(window_us), window_events=None, follow_motion=False)
    return settings
