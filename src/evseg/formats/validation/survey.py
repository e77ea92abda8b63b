"""A recording in numbers, from one pass that goes on across whatever the checks would stop at."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.recording import Recording
from evseg.formats.sensors import MAX_SIDE, infer_size
from evseg.formats.source import Source, no_events
from evseg.formats.validation.jumps import split_at_jumps
from evseg.formats.validation.outliers import OutlierFilter

_MOST_LISTED = 20
_HOT_FACTOR = 10


@dataclass
class Part:
    """A stretch between jumps of the clock."""

    events: int
    start_us: int
    end_us: int


@dataclass
class _Tally:
    parts: list[Part] = field(default_factory=list)
    on_events: int = 0
    late_events: int = 0
    columns: tuple[str, ...] = ()
    labels: np.ndarray = field(default_factory=lambda: np.zeros(UNKNOWN + 1, np.int64))
    pixels: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.int64))

    def add(self, part: int, events: Events) -> None:
        start, end = int(events.t.min()), int(events.t.max())
        if part == len(self.parts):
            self.parts.append(Part(0, start, start))
        last = self.parts[-1]
        self.late_events += int(np.count_nonzero(events.t[1:] < events.t[:-1]))
        self.parts[-1] = Part(last.events + len(events), min(last.start_us, start), max(last.end_us, end))
        self.on_events += int(np.count_nonzero(events.p))
        self.columns = tuple(events.columns())
        if events.label is not None:
            self.labels += np.bincount(events.label, minlength=UNKNOWN + 1)
        self._count_pixels(events.x, events.y)

    def _count_pixels(self, x: np.ndarray, y: np.ndarray) -> None:
        if max(x.max(), y.max()) >= MAX_SIDE:
            x, y = x[possible := (x < MAX_SIDE) & (y < MAX_SIDE)], y[possible]
        if not len(x):
            return
        growth = np.maximum(0, np.array([y.max(), x.max()], int) + 1 - self.pixels.shape)
        if growth.any():
            self.pixels = np.pad(self.pixels, [(0, growth[0]), (0, growth[1])])
        np.add.at(self.pixels.reshape(-1), y.astype(np.intp) * self.pixels.shape[1] + x, 1)


def survey(source: Source) -> dict[str, Any]:
    """Ready for JSON."""
    recording, tally = source.recording, _Tally()
    width, height = recording.width, recording.height
    inferred, unclear = list(recording.inferred), list(source.ambiguities)
    if not width:
        (width, height), reason, certain = infer_size(recording.path, recording.events)
        (inferred if certain else unclear).append(reason)
    outliers = OutlierFilter(width, height)
    for part, events in numbered_parts(recording, outliers):
        tally.add(part, events)
    if not tally.parts:
        raise no_events(recording.path)
    outliers.warn(recording.path)
    count, pixels = sum(part.events for part in tally.parts), tally.pixels[:height, :width]
    duration = sum(part.end_us - part.start_us for part in tally.parts)
    hot = hot_pixels(pixels)
    return {
        "kind": "recording",
        "format": recording.format,
        "width": width,
        "height": height,
        "events": count,
        "on_events": tally.on_events,
        "start_us": min(part.start_us for part in tally.parts),
        "end_us": max(part.end_us for part in tally.parts),
        "duration_us": duration,
        "events_per_second": 1e6 * count / duration if duration else None,
        "hot_pixel_count": len(hot),
        "hot_pixels": [{"x": x, "y": y, "events": int(pixels[y, x])} for y, x in hot[:_MOST_LISTED].tolist()],
        "late_events": tally.late_events,
        "events_outside": outliers.outside + count - int(pixels.sum()),
        "dropped_events": outliers.outside + outliers.mistimed,
        "clock_jumps": len(tally.parts) - 1,
        "parts": [asdict(part) for part in tally.parts[:_MOST_LISTED]],
        "columns": list(tally.columns),
        "labels": {str(label): int(tally.labels[label]) for label in np.flatnonzero(tally.labels)},
        "classes": list(recording.classes),
        "masks": len(recording.masks or recording.instance_masks or ()),
        "frames": len(recording.frames or ()),
        "camera": asdict(recording.camera) if recording.camera else None,
        "rectify_map": recording.rectify_map is not None,
        "conditions": recording.conditions,
        "inferred": inferred,
        "unclear": unclear,
    }


def numbered_parts(recording: Recording, outliers: OutlierFilter) -> Iterator[tuple[int, Events]]:
    """Chunks with the number of clock jumps before them. A lone outlier starts no part."""
    return split_at_jumps(recording.path, (chunk for chunk, _ in outliers(recording.events.chunks())))


def hot_pixels(counts: np.ndarray) -> np.ndarray:
    """Rows of y and x, busiest first: the pixels that fire ten times as often as the median active pixel,
    and as their second busiest neighbour. An edge, however sharp, has busy neighbours."""
    if not counts.any():
        return np.empty((0, 2), int)
    y, x = np.nonzero(counts > _HOT_FACTOR * np.median(counts[counts > 0]))
    padded = np.pad(counts, 1, "reflect")
    around = np.sort([padded[y + i, x + j] for i in range(3) for j in range(3) if (i, j) != (1, 1)], axis=0)
    hot = counts[y, x] > _HOT_FACTOR * (around[-2] + 1)
    return np.column_stack([y, x])[hot][np.argsort(-counts[y, x][hot], kind="stable")]
