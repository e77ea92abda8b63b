"""A recording in numbers, from one pass that goes on across whatever the checks would stop at."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.recording import Recording
from evseg.core.runtime.threads import read_ahead
from evseg.formats.sensors import infer_size
from evseg.formats.source import Source, no_events
from evseg.formats.validation.jumps import split_at_jumps
from evseg.formats.validation.outliers import OutlierFilter

_MOST_LISTED = 20
_HOT_FACTOR = 10


@dataclass
class ClockSpan:
    """A stretch between jumps of the clock."""

    events: int
    start_us: int
    end_us: int


def survey(source: Source) -> dict[str, Any]:
    """Ready for JSON."""
    recording = source.recording
    width, height = recording.width, recording.height
    inferred, unclear = list(recording.inferred), list(source.ambiguities)
    if not width:
        (width, height), reason, certain = infer_size(source)
        (inferred if certain else unclear).append(reason)
    outliers, parts = OutlierFilter(width, height, source.strays), dict[int, ClockSpan]()
    pixels, labels = np.zeros((height, width), np.int64), np.zeros(UNKNOWN + 1, np.int64)
    on_events = late_events = 0
    for number, events in read_ahead(numbered_parts(recording, outliers)):
        start, end = int(events.t.min()), int(events.t.max())
        part = parts.get(number, ClockSpan(0, start, end))
        parts[number] = ClockSpan(part.events + len(events), min(part.start_us, start), max(part.end_us, end))
        late_events += int(np.count_nonzero(events.t[1:] < events.t[:-1]))
        on_events += int(np.count_nonzero(events.p))
        if events.label is not None:
            labels += np.bincount(events.label, minlength=UNKNOWN + 1)
        _count_pixels(pixels, events)
    if not parts:
        raise no_events(recording.path)
    outliers.warn(recording.path)
    count = sum(part.events for part in parts.values())
    duration = sum(part.end_us - part.start_us for part in parts.values())
    hot = hot_pixels(pixels)
    return {
        "kind": "recording",
        "format": recording.format,
        "width": width,
        "height": height,
        "events": count,
        "on_events": on_events,
        "start_us": min(part.start_us for part in parts.values()),
        "end_us": max(part.end_us for part in parts.values()),
        "duration_us": duration,
        "events_per_second": 1e6 * count / duration if duration else None,
        "hot_pixel_count": len(hot),
        "hot_pixels": [{"x": x, "y": y, "events": int(pixels[y, x])} for y, x in hot[:_MOST_LISTED].tolist()],
        "late_events": late_events,
        "events_outside": outliers.outside + count - int(pixels.sum()),
        "dropped_events": outliers.outside + outliers.mistimed + outliers.no_polarity,
        "clock_jumps": len(parts) - 1,
        "parts": [asdict(part) for part in list(parts.values())[:_MOST_LISTED]],
        "columns": list(events.columns()),
        "labels": {str(label): int(labels[label]) for label in np.flatnonzero(labels)},
        "classes": list(recording.classes),
        "masks": len(recording.masks or recording.instance_masks or ()),
        "frames": len(recording.frames or ()),
        "camera": asdict(recording.camera) if recording.camera else None,
        "rectify_map": recording.rectify_map is not None,
        "conditions": recording.conditions,
        "inferred": inferred,
        "unclear": unclear,
    }


def _count_pixels(counts: np.ndarray, events: Events) -> None:
    height, width = counts.shape
    if events.x.max() >= width or events.y.max() >= height:
        events = events[(events.x < width) & (events.y < height)]
    np.add.at(counts.reshape(-1), events.y * np.uint32(width) + events.x, 1)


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
