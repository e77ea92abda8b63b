"""Recognising a dataset by its layout."""

from functools import partial
from pathlib import Path
from typing import Any

from evseg.core.errors import InputError
from evseg.datasets.dataset import Dataset
from evseg.datasets.driving import open_ddd17, open_dsec
from evseg.datasets.esd import open_esd
from evseg.datasets.folder import open_folder
from evseg.formats.open import open_recording


def open_dataset(path: str | Path, *, class_count: int | None = None, **reading: Any) -> Dataset:
    """Open DSEC-Semantic, DDD17 or ESD as downloaded, a folder of recordings, or one recording.

    `class_count` chooses between DSEC's 11 and 19 classes. For recordings that name no classes, it
    saves counting them from the labels. `reading` goes to `open_recording`.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a dataset's folder or a labelled recording.")
    known = path.is_dir() and (open_esd(path) or open_dsec(path, class_count) or open_ddd17(path))
    return known or open_folder(path, partial(open_recording, **reading), class_count)
