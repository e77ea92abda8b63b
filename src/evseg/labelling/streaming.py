"""Streaming every camera's events through a method, step by step, in order and in bounded memory."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.recording import Recording
from evseg.core.runtime.threads import ordered_map
from evseg.labelling.steps import Labelled, Method, Step

Result = tuple[Step | None, dict[int, Labelled]]
"""Labelled events by camera number. Events that no frame is near belong to no step."""


def label_steps(method: Method, pool: Executor) -> Iterator[Result]:
    """Every event exactly once."""
    feeds = [_Feed(one.rig.recording, one.offset_us or 0) for one in method.calibrations]
    return ordered_map(pool, lambda work: _label(method, *work), _batches(method.steps, feeds))


class _Feed:
    """A recording, handed out up to times of the frame clock."""

    def __init__(self, recording: Recording, offset: int) -> None:
        self._chunks, self._offset, self._rest = iter(recording), offset, Events.empty()

    def until(self, end: int | None) -> Iterator[Events]:
        while len(self._rest) or len(self._refill()):
            part = self._rest.between(None, None if end is None else end + self._offset)
            if not len(part):
                return
            self._rest = self._rest[len(part) :]
            yield part

    def _refill(self) -> Events:
        chunk = next(self._chunks, self._rest)
        self._rest = Events(chunk.x, chunk.y, chunk.t, chunk.p)
        return self._rest


def _batches(steps: list[Step], feeds: list[_Feed]) -> Iterator[tuple[Step | None, dict[int, Events]]]:
    for step in [*steps, None]:
        for number, feed in enumerate(feeds):
            for unmatched in feed.until(step.start if step else None):
                yield None, {number: unmatched}
        if step:
            batches = dict(enumerate(Events.concatenate(list(feed.until(step.end))) for feed in feeds))
            if any(map(len, batches.values())):
                yield step, batches


def _label(method: Method, step: Step | None, batches: dict[int, Events]) -> Result:
    if step:
        return step, dict(enumerate(method.label(step, list(batches.values()))))
    ((number, events),) = batches.items()
    label, depth = np.full(len(events), UNKNOWN, np.uint8), np.zeros(len(events), np.float32)
    return None, {number: Labelled(replace(events, label=label, depth=depth))}
