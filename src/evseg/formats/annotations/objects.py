"""Each id of a mask has a name of its own. "cup #2" is a second object of the class "cup"."""

import re
from collections.abc import Collection, Sequence
from itertools import count

import numpy as np

from evseg.core.events import UNKNOWN

_NUMBER = re.compile(r" #\d+$")


def classes_of(names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The classes in order of first appearance, and the class id of each mask id [256]."""
    kinds = [_NUMBER.sub("", name) for name in names]
    classes, class_ids = list(dict.fromkeys(kinds)), np.full(UNKNOWN + 1, UNKNOWN, np.uint8)
    class_ids[: len(kinds)] = [classes.index(kind) for kind in kinds]
    return classes, class_ids


def free_name(name: str, taken: Collection[str]) -> str:
    """The name itself, or else that of the next object of its class."""
    numbered = (f"{_NUMBER.sub('', name)} #{number}" for number in count(2))
    return next(one for one in numbered if one not in taken) if name in taken else name
