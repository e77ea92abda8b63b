"""What the values or colours in a set of mask images mean."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.formats.annotations.class_names import Classes, read_class_names
from evseg.formats.annotations.colours import Legend, read_labelmap
from evseg.formats.annotations.export import ExportFile
from evseg.formats.annotations.pngs import read_png, require_sharp
from evseg.formats.images.files import read_ids


@dataclass(frozen=True, eq=False)
class ClassMap:
    """`legend` turns a mask's colours into values, and `ids` its values into class ids."""

    classes: tuple[str, ...]
    legend: Legend | None
    ids: np.ndarray

    @classmethod
    def from_masks(cls, masks: Sequence[Path], classes: Classes | None, void: int | None) -> "ClassMap":
        """Checks every mask before any work is done. 255 is void, unless the masks are black and white."""
        labelmaps = (folder / "labelmap.txt" for folder in masks[0].parents[:2])
        legend = next((read_labelmap(ExportFile(file)) for file in labelmaps if file.is_file()), None)
        with ThreadPoolExecutor() as pool:
            found = pool.map(partial(_distinct_values, legend), masks)
            seen_in = {value: mask for mask, values in zip(masks, found, strict=True) for value in values}
        names = read_class_names(classes) if classes else legend.classes if legend else ()
        ids = np.arange(UNKNOWN + 1, dtype=np.uint8)
        if void is None and set(seen_in) == {0, UNKNOWN} and len(names) in (0, 2):
            ids[UNKNOWN] = 1
        elif void is not None and 0 <= void <= UNKNOWN:
            ids[void] = UNKNOWN
        if not (known := [value for value in seen_in if ids[value] != UNKNOWN]):
            raise InputError(f"{masks[0]} and the other masks are void throughout. Check --void.")
        highest = int(ids[max(known)])
        names = names or tuple(map(str, range(highest + 1)))
        if highest >= len(names):
            raise InputError(
                f"{seen_in[max(known)]} holds id {highest}, but the {len(names)} classes end at id "
                f"{len(names) - 1}. Name every class, or pass --void {highest} if it means unlabelled."
            )
        return cls(names, legend, ids)

    def read(self, mask: Path) -> np.ndarray:
        return self.ids[_values(self.legend, mask)]


def _values(legend: Legend | None, mask: Path) -> np.ndarray:
    return read_ids(mask) if legend is None else read_png(ExportFile(mask), legend)


def _distinct_values(legend: Legend | None, mask: Path) -> list[int]:
    values = _values(legend, mask)
    if not 0 <= values.min() <= values.max() <= UNKNOWN or values.dtype.kind == "f":
        raise InputError(f"{mask} holds values up to {values.max()}. Class ids are whole numbers below 255.")
    if legend is None:
        require_sharp(values, mask)
    return np.flatnonzero(np.bincount(values.ravel())).tolist()
