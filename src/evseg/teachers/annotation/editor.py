"""What the annotation page does, without the page. Every change is saved at once, and can be undone."""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import cv2
import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.formats.annotations.editable import EditableMasks
from evseg.teachers.annotation.subject import Subject
from evseg.teachers.annotation.suggestions import FrameRanking, carried_mask
from evseg.teachers.prompts import Box, Point, Prompt, is_positive
from evseg.teachers.sam import Sam

_UNDO_STEPS = 100
_EMBEDDINGS = 8


@dataclass(frozen=True, eq=False)
class _Proposal:
    """The prompt that further clicks add to, and the frame's mask without that object."""

    number: int
    prompt: Prompt
    under: np.ndarray


@dataclass(frozen=True, eq=False)
class _Before:
    frame: int
    mask: np.ndarray | None
    names: list[str]
    proposal: _Proposal | None


class Editor:
    """Objects are given by their `number`, the id in the masks. None makes a new one. Not thread-safe."""

    def __init__(self, subject: Subject, masks: EditableMasks, sam: Sam) -> None:
        self.subject, self.masks, self._sam = subject, masks, sam
        self._ranking = FrameRanking(subject)
        self._history: deque[_Before] = deque(maxlen=_UNDO_STEPS)
        self._proposal: _Proposal | None = None
        self.encode = lru_cache(_EMBEDDINGS)(lambda frame: sam.encode(subject.rgb(frame)))
        self._carried = lru_cache(_EMBEDDINGS)(lambda frame: carried_mask(subject, masks, frame))

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def best_frame(self) -> int:
        return self._ranking.best(self.masks.annotated)

    def shown(self, frame: int) -> tuple[int | None, np.ndarray]:
        """The frame's own mask, or else a carried one. First comes the frame that it is from, if any."""
        if frame in self.masks.annotated:
            return frame, self.masks.read(frame)
        return self._carried(frame) if self.masks.annotated else (None, self._blank())

    def propose(self, frame: int, number: int | None, box: Box | None, point: Point | None) -> int:
        """A box outlines the object anew, and a point corrects its outline. Returns the object's number."""
        self.masks.require_unlocked(frame)
        mask, last = self.shown(frame)[1], self._proposal
        if number is None and point and not is_positive(point):
            number = _object_at(mask, point)
        under = np.where(mask == number, 0, mask)
        points: tuple[Point, ...] = (point,) if point else ()
        if box is None and last and (last.prompt.frame, last.number) == (frame, number):
            box, points, under = last.prompt.box, (*(last.prompt.points or ()), *points), last.under
        elif box is None and (mask == number).any():
            left, top, width, height = cv2.boundingRect((mask == number).view(np.uint8))
            x, y = point[:2] if point and is_positive(point) else (left, top)
            box = min(left, x), min(top, y), max(left + width, x), max(top + height, y)
        prompt = Prompt(frame, self.masks.names[number] if number else "a new object", box, points)
        prompt.check(len(self.subject), *self.subject.size)
        region = self._sam.segment(self.encode(frame), box, points)
        if not region.any():
            raise InputError("SAM finds no object there. Try another box or click, or use the brush.")
        before = self._before(frame)
        number = number or self._new_object()
        self._save(before, np.where(region & ~_lying_on(region, under), number, under))
        self._proposal = _Proposal(number, prompt, under)
        return number

    def paint(self, frame: int, number: int | None, stroke: list[tuple[float, float]], radius: float) -> int:
        """Paints with the object's id, or erases with 0. Returns the object's number."""
        self.masks.require_unlocked(frame)
        before, mask = self._before(frame), self.shown(frame)[1].copy()
        number = self._new_object() if number is None else number
        path = np.array([stroke[0], *stroke], np.int32)
        self._save(before, cv2.polylines(mask, [path], False, number, max(1, round(2 * radius))))
        return number

    def accept(self, frame: int) -> None:
        """Makes the carried mask the frame's own."""
        self._save(self._before(frame), self.shown(frame)[1])

    def remove(self, frame: int, number: int) -> None:
        mask = self.shown(frame)[1]
        self._save(self._before(frame), np.where(mask == number, 0, mask))

    def rename(self, frame: int, number: int, name: str) -> None:
        before = _Before(frame, None, list(self.masks.names), self._proposal)
        self.masks.rename(number, name)
        self.masks.save({})
        self._history.append(before)

    def undo(self) -> int:
        """Returns the frame on which the change had been made."""
        if not self._history:
            raise InputError("There is nothing to undo.")
        before = self._history.pop()
        self.masks.names, self._proposal = before.names, before.proposal
        self.masks.save({} if before.mask is None else {before.frame: before.mask})
        self._carried.cache_clear()
        return before.frame

    def _before(self, frame: int) -> _Before:
        mask = self.masks.read(frame) if frame in self.masks.annotated else self._blank()
        return _Before(frame, mask, list(self.masks.names), self._proposal)

    def _save(self, before: _Before, mask: np.ndarray) -> None:
        self.masks.save({before.frame: mask.astype(np.uint8)})
        self._history.append(before)
        self._proposal = None
        self._carried.cache_clear()

    def _new_object(self) -> int:
        names = (f"object {number}" for number in count(len(self.masks.names)))
        return self.masks.id_of(next(name for name in names if name not in self.masks.names))

    def _blank(self) -> np.ndarray:
        return np.zeros(self.subject.size[::-1], np.uint8)


def _object_at(mask: np.ndarray, point: Point) -> int | None:
    column, row = np.clip(point[:2], 0, np.array(mask.shape[::-1]) - 1).astype(int)
    return None if (number := int(mask[row, column])) in (0, UNKNOWN) else number


def _lying_on(region: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The pixels of the objects that are smaller than `region`, which stay on top as in `stack_masks`."""
    smaller = np.bincount(mask.ravel(), minlength=UNKNOWN + 1) < np.count_nonzero(region)
    smaller[[0, UNKNOWN]] = False
    return smaller[mask]
