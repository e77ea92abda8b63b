"""report.html: what a teacher named in each recording of a folder. It is made from the files themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.recording import Recording
from evseg.rendering.pictures import INSTANCE_COLOURS, PLAIN, UNLABELLED, as_rgb, draw_events, overlay
from evseg.rendering.report import render_page

_MOMENTS = 4
_MOST_ILLUSTRATED = 25  # recordings
_EVENTS_US = 20_000
_PICTURE_WIDTH = 400
_COLOURS = (PLAIN, *INSTANCE_COLOURS[1:], UNLABELLED)


@dataclass(frozen=True, eq=False)
class Review:
    """`counts` [256] has the events of each label, and `unknown` the unknown share of each second."""

    recording: Recording
    counts: np.ndarray
    unknown: dict[int, float]
    objects: int

    @classmethod
    def of(cls, recording: Recording) -> "Review":
        counts, unknown, ids = np.zeros(UNKNOWN + 1, np.int64), {}, set[int]()
        for second, window in enumerate(recording.windows(1_000_000)):
            if len(events := window.events):
                assert events.label is not None
                counts += (found := np.bincount(events.label, minlength=UNKNOWN + 1))
                unknown[second] = found[UNKNOWN] / len(events)
                ids.update(() if events.instance is None else np.flatnonzero(np.bincount(events.instance)))
        return cls(recording, counts, unknown, len(ids - {0}))

    @property
    def events(self) -> int:
        return int(self.counts.sum())

    @property
    def unknown_share(self) -> float:
        return int(self.counts[UNKNOWN]) / self.events

    @property
    def shares(self) -> dict[str, float]:
        """Each class's share of the events, largest first."""
        found = [number for number in np.argsort(-self.counts[:UNKNOWN]) if self.counts[number]]
        return {self.recording.classes[number]: int(self.counts[number]) / self.events for number in found}

    @property
    def legend(self) -> list[tuple[str, tuple[int, ...], int]]:
        names = dict(enumerate(self.recording.classes)) | {UNKNOWN: "unknown"}
        found = np.flatnonzero(self.counts).tolist()
        return [(f"{n} {names[n]}", _COLOURS[n], int(self.counts[n])) for n in found]

    @property
    def most_unknown(self) -> list[tuple[int, float]]:
        ranked = sorted(self.unknown.items(), key=lambda pair: -pair[1])
        return [(second, share) for second, share in ranked[:_MOMENTS] if share]

    def moments(self) -> list[tuple[float, np.ndarray]]:
        """Seconds from the start, and the masked frame above the labelled events."""
        recording, masks, frames = self.recording, self.recording.masks, self.recording.frames
        assert masks
        assert frames
        start, pictures = int(next(iter(recording)).t[0]), []
        for index in np.unique(np.linspace(0, len(masks) - 1, _MOMENTS).round().astype(int)).tolist():
            t = int(masks.t[index])
            events = recording.read(t - _EVENTS_US, t + 1)
            picture = np.vstack([
                overlay(as_rgb(frames[index]), masks[index], INSTANCE_COLOURS),
                draw_events(events, recording.width, recording.height, INSTANCE_COLOURS),
            ])  # fmt: skip
            scale = min(1, _PICTURE_WIDTH / recording.width)
            pictures.append(
                ((t - start) / 1e6, cv2.resize(picture, None, None, scale, scale, cv2.INTER_AREA))
            )
        return pictures


def render_report(out: Path, reviews: Sequence[Review]) -> str:
    named = [(review.recording.path.relative_to(out).as_posix(), review) for review in reviews]
    title = f"Model labels in {out.resolve().name}"
    return render_page("teacher.html", title, reviews=named, illustrated=_MOST_ILLUSTRATED)
