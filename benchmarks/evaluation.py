"""Speed of opening a large dataset, and of scoring beside scikit-learn and numpy.bincount."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import confusion_matrix

import evseg
from evseg.core.metrics import Confusion
from evseg.datasets.open import open_dataset
from evseg.formats.stored import RecordingWriter

CLASSES = 11


def milliseconds(job, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(1000 * (time.perf_counter() - start))
    return min(times)


def counting():
    rng = np.random.default_rng(0)
    blocks = rng.choice([*range(CLASSES), 255], (2, 22, 32)).astype(np.uint8)
    truth, predicted = blocks.repeat(20, 1).repeat(20, 2)
    predicted %= CLASSES

    def with_bincount():
        known = truth != 255
        return np.bincount(CLASSES * truth[known].astype(int) + predicted[known], minlength=CLASSES**2)

    def with_scikit_learn():
        return confusion_matrix(truth.ravel(), predicted.ravel(), labels=range(CLASSES))

    def with_evseg():
        return Confusion.of(truth, predicted, CLASSES).counts[:, :-1]

    assert (with_evseg() == with_scikit_learn()).all()
    jobs = {"evseg": with_evseg, "numpy.bincount": with_bincount, "scikit-learn": with_scikit_learn}
    for name, job in jobs.items():
        yield f"confusion matrix of a 640×440 mask, {name}", milliseconds(job)


def opening(folder):
    with RecordingWriter(folder / "one.h5", 346, 260, ("background", "moving")) as writer:
        writer.add_events(evseg.Events([0], [0], [0], [1], [1]))
    for count in (1_000, 10_000):
        train = folder / str(count) / "train"
        train.mkdir(parents=True)
        for index in range(count):
            os.link(folder / "one.h5", train / f"{index}.h5")
        yield (
            f"open a dataset of {count:,} recordings",
            milliseconds(lambda t=train: open_dataset(t.parent), 2),
        )


if __name__ == "__main__":
    print("| job | ms |\n|---|---:|")
    with TemporaryDirectory() as scratch:
        for job, taken in [*counting(), *opening(Path(scratch))]:
            print(f"| {job} | {taken:,.2f} |")
