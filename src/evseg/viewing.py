"""A look at a recording: a video of all of it, or a contact sheet of moments spread over it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.palette import Colour
from evseg.core.recording import Recording
from evseg.core.runtime.output import new_file
from evseg.core.runtime.progress import progress_bar
from evseg.core.runtime.threads import write_behind
from evseg.core.streams import EventTable
from evseg.core.windows import Window, cut_windows
from evseg.formats.images.files import write_image
from evseg.formats.open import open_recording
from evseg.formats.validation.jumps import without_endless_gaps
from evseg.rendering.captions import BACKGROUND, with_legend
from evseg.rendering.panels import Panels
from evseg.rendering.video import video_writer

_SHEET_PICTURES, _SHEET_WIDTH, _FEWEST_MOMENTS = 12, 2000, 4
_GUTTER = 2
_SAMPLE_EVENTS = 200_000


def view(
    source: Recording | str | Path,
    out: str | Path,
    *,
    show: str | Sequence[str] = (),
    window_us: float = 50_000,
    start: float = 0,
    end: float | None = None,
    colours: Mapping[str, str | Colour] | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **reading: Any,
) -> Path:
    """Writes a video to an .mp4 `out`, or a contact sheet to a .png. Times are seconds from the first event.

    `show` picks from events, labels, instances, depth, frames and masks; by default, all that are there.
    It may also name pictures, which are reconstructed from the events.
    `reading` is passed to `open_recording`.
    """
    out, window_us = Path(out), round(window_us)
    if out.suffix.lower() not in (".mp4", ".png"):
        raise InputError(f"{out}: name an .mp4 file for a video, or a .png file for a contact sheet.")
    if window_us < 1 or not 0 <= start < (1e9 if end is None else end) <= 1e9:
        raise InputError("Give a window above 0, a start of 0 or more, and an end after the start.")
    names = show.lower().replace(",", " ").split() if isinstance(show, str) else show
    recording = source if isinstance(source, Recording) else open_recording(source, **reading)
    with new_file(out, overwrite, verb="view", inputs=[recording.path]) as staged:
        if (sample := next(recording.windows(count=_SAMPLE_EVENTS), None)) is None:
            raise InputError(f"{recording.path} holds no events, so there is nothing to show.")
        reconstruct = _reconstruction(recording) if "pictures" in names else None
        panels, origin = (
            Panels(recording, sample.events, names, colours, reconstruct),
            int(sample.events.t[0]),
        )
        first, last = origin + round(start * 1e6), None if end is None else origin + round(end * 1e6)
        chunks = recording.events.chunks(first, last)
        if (opening := next(chunks, None)) is None:
            raise InputError(f"{recording.path} has no events in that range. Count seconds from its start.")
        if out.suffix.lower() == ".mp4":
            chunks = without_endless_gaps(recording.path, chain([opening], chunks), window_us)
            windows = cut_windows(chunks, window_us)
            _write_video(staged, panels, windows, origin, window_us, progress)
        else:
            span = int(opening.t[0]), _last_time(recording, last) + 1
            moments = max(_SHEET_PICTURES // len(panels), _FEWEST_MOMENTS)
            _write_sheet(staged, panels, _spread(recording, span, window_us, moments), origin)
    return out


def _reconstruction(recording: Recording) -> Callable[[int], np.ndarray]:
    from evseg.inference.pictures.reconstructor import PictureSeeker  # Other panels wait for no network.

    return PictureSeeker(recording)


def _write_video(
    path: Path, panels: Panels, windows: Iterator[Window], origin: int, window_us: int, progress: bool
) -> None:
    legend, columns = panels.legend(), 2 if len(panels) == 4 else 3
    with (
        video_writer(path, window_us) as append,
        write_behind(append) as append_behind,
        progress_bar("Drawing", None, progress) as update,
    ):
        for window in windows:
            append_behind(with_legend(_grid(panels.draw(window, origin), columns), legend))
            update(description=f"Drawing {(window.end - origin) / 1e6:.1f} s")


def _write_sheet(path: Path, panels: Panels, windows: Iterator[Window], origin: int) -> None:
    tiles = [tile for window in windows for tile in panels.draw(window, origin)]
    moments_across = min(max(_SHEET_WIDTH // (len(panels) * tiles[0].shape[1]), 1), 4)
    write_image(path, with_legend(_grid(tiles, moments_across * len(panels)), panels.legend()))


def _last_time(recording: Recording, end: int | None) -> int:
    if isinstance(table := recording.events, EventTable):
        return table.span()[1] if end is None else min(table.span()[1], end - 1)
    return max(int(chunk.t[-1]) for chunk in recording.events.chunks(None, end))


def _spread(recording: Recording, span: tuple[int, int], window_us: int, moments: int) -> Iterator[Window]:
    """At most `moments` windows, evenly spread. Where there are masks, each ends at one."""
    ends: Sequence[int] = range(span[0] + window_us, span[1] + window_us, window_us)
    if (masks := recording.masks or recording.instance_masks) is not None:
        at_masks = masks.t[(masks.t > span[0]) & (masks.t < span[1] + window_us)]
        ends = at_masks.tolist() or ends
    ends = sorted({ends[round(place)] for place in np.linspace(0, len(ends) - 1, moments)})
    edges = [(max(end - window_us, span[0]), min(end, span[1])) for end in ends]
    if isinstance(recording.events, EventTable):
        found = [[recording.read(*edge)] for edge in edges]
    else:  # a camera's file can only be played from its start, so one pass serves every window
        found = [[] for _ in edges]
        for chunk in recording.events.chunks(*span):
            for parts, edge in zip(found, edges, strict=True):
                if len(inside := chunk.between(*edge)):
                    parts.append(inside)
    for parts, end in zip(found, ends, strict=True):
        yield Window(Events.concatenate(parts), end - window_us, end)


def _grid(tiles: list[np.ndarray], columns: int) -> np.ndarray:
    if len(tiles) == 1:
        return tiles[0]
    height, width = tiles[0].shape[:2]
    columns, step = min(columns, len(tiles)), width + _GUTTER
    grid = np.tile(
        np.array(BACKGROUND, np.uint8), (-(-len(tiles) // columns) * height, columns * step - _GUTTER, 1)
    )
    for position, tile in enumerate(tiles):
        row, column = divmod(position, columns)
        grid[row * height : (row + 1) * height, column * step : column * step + width] = tile
    return grid
