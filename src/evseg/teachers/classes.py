"""Which of a teacher's classes become which labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evseg.core.errors import InputError, printable, unknown_name
from evseg.core.events import UNKNOWN
from evseg.formats.annotations.class_names import Classes, read_class_names

BACKGROUND = "background"
_UNUSED = "n/a"  # COCO's ids have gaps.


@dataclass(frozen=True, eq=False)
class ClassMap:
    """`ids` has the position in `names` of each class of the teacher."""

    names: tuple[str, ...]
    ids: np.ndarray

    @classmethod
    def of(cls, known: Sequence[str], chosen: Sequence[str] | None, has_background: bool) -> "ClassMap":
        """`chosen` are names, or merges such as vehicle=car+bus. The rest is background, id 0."""
        groups = _groups(known, chosen) if chosen else _all_groups(known)
        background = next((name for name in groups if name.lower() == BACKGROUND), BACKGROUND)
        if has_background or background in groups or sum(map(len, groups.values())) < len(known):
            groups = {background: []} | groups
        if len(groups) > UNKNOWN:
            raise InputError(f"{len(groups)} classes do not fit in a label. Pick some with --classes.")
        ids = np.zeros(len(known), np.uint8)
        for number, members in enumerate(groups.values()):
            ids[members] = number
        return cls(tuple(groups), ids)


def read_choice(classes: Classes | Mapping[str, Sequence[str]] | None) -> tuple[str, ...] | None:
    if isinstance(classes, Mapping):
        merged = {name: [old] if isinstance(old, str) else old for name, old in classes.items()}
        classes = [f"{name}={'+'.join(old)}" for name, old in merged.items()]
    return None if classes is None else read_class_names(classes)


def _all_groups(known: Sequence[str]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for number, name in enumerate(known):
        if name.lower() != _UNUSED:
            groups.setdefault(printable(name).strip(), []).append(number)
    return groups


def _groups(known: Sequence[str], chosen: Sequence[str]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    taken: set[int] = set()
    for entry in chosen:
        name, _, merged = map(str.strip, entry.partition("="))
        if not name:
            raise InputError(f"--classes: {entry!r} has no name. Write it like vehicle=car+bus.")
        members = groups.setdefault(name, [])
        for wanted in (merged or name).split("+"):
            if not (found := _matches(wanted, known)) and wanted.lower() != BACKGROUND:
                raise unknown_name("class of the teacher", wanted.strip(), map(printable, known))
            if taken.intersection(found):
                raise InputError(f"--classes has {wanted.strip()!r} twice. Put it in one class.")
            taken.update(found)
            members += found
    return groups


def _matches(wanted: str, known: Sequence[str]) -> list[int]:
    """A class with synonyms, such as "car, auto", answers to the first."""
    return [number for number, name in enumerate(known) if _folded(name.split(",")[0]) == _folded(wanted)]


def _folded(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
