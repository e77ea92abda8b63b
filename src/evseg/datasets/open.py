"""Recognising a dataset by its layout."""

from functools import partial
from pathlib import Path
from typing import Any

from evseg.core.errors import InputError
from evseg.core.recording import Recording
from evseg.datasets.dataset import Dataset, LazyRecordings
from evseg.datasets.folder import open_folder
from evseg.formats.open import open_recording, validate
from evseg.formats.sequences.layout import Download
from evseg.formats.sequences.table import DATASETS
from evseg.formats.source import Source


def open_dataset(path: str | Path, *, class_count: int | None = None, **reading: Any) -> Dataset:
    """Open a public dataset as downloaded, a folder of recordings, or one recording.

    `class_count` chooses between DSEC's 11 and 19 classes. For recordings that name no classes, it
    saves counting them from the labels. `reading` goes to `open_recording`.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a dataset's folder or a labelled recording.")
    for layout in DATASETS if path.is_dir() else ():
        if layout.find and (download := layout.find(path, class_count)):
            opener, classes = partial(_open_checked, download), download.classes
            splits = {name: LazyRecordings(paths, opener) for name, paths in download.splits.items() if paths}
            return Dataset(
                path, layout.name, tuple(classes), tuple(classes.values()), splits, download.divided
            )
    return open_folder(path, partial(open_recording, **reading), class_count)


def _open_checked(download: Download, path: Path) -> Recording:
    return validate(Source(download.open(path)))
