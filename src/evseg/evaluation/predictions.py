"""Predictions that another tool, or `evseg segment`, left in a folder."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN, Events
from evseg.core.recording import Recording, Timeline
from evseg.evaluation.protocol import (
    OBJECT_CLASSES,
    Protocol,
    choose_classes,
    choose_over,
    first_events,
    recording_names,
)
from evseg.evaluation.ranks import counted, share_of
from evseg.evaluation.samples import Labels, Sample, event_labels, mask_labels, mask_timeline, objects_only
from evseg.evaluation.scores import Evaluation
from evseg.evaluation.tally import tally
from evseg.formats.capture.times import read_times
from evseg.formats.images.files import read_ids
from evseg.formats.images.numbered import LabelFiles, numbered_pngs
from evseg.formats.open import open_recording

SHOWN_US = 50_000
"""Predictions from files have no window of their own. This one divides events into samples."""


def score_predictions(
    folder: Path,
    recordings: Sequence[Recording],
    classes: tuple[str, ...],
    *,
    over: str | None = None,
    matched: bool = False,
    unknown: bool = False,
    keep: int = 0,
    progress: bool = False,
) -> Evaluation:
    """The predictions are of the data's `classes`, unless they name their own."""
    paths = [_locate(folder, name, len(recordings) == 1) for name in recording_names(recordings)]
    instances, of_events = (paths[0] / "instances").is_dir(), paths[0].suffix == ".npy"
    if not of_events and (file := _events_file(paths[0])).exists():
        stored = open_recording(file)
        instances |= bool(stored.instance_masks) or first_events(stored).instance is not None
        classes, of_events = stored.classes or classes, not (stored.masks or stored.instance_masks)
    chosen = choose_over(over, recordings, prefer_events=of_events)
    classes, class_agnostic = choose_classes(classes or OBJECT_CLASSES, instances, recordings, unknown)

    def read(i: int) -> Iterator[Sample]:
        if chosen == "events":
            return _read_event_labels(_events_file(paths[i]), recordings[i], i)
        return _read_masks(paths[i], recordings[i], i, with_events=keep > 0)

    positions = share_of(range(len(recordings)))
    samples = (sample for i in counted(positions, len(positions), progress) for sample in read(i))
    protocol = Protocol(
        classes, chosen, "Predictions are read from files.", matched or instances, class_agnostic
    )
    return tally(samples, recordings, protocol, keep)


def _locate(folder: Path, name: str, alone: bool) -> Path:
    """The file or folder with the predictions for the recording `name`."""
    if not folder.exists():
        raise InputError(f"{folder} does not exist. Name the folder that holds the predictions.")
    for suffix in (".h5", ".npy", ""):
        if (path := folder / f"{name}{suffix}").exists():
            return path
    if alone:
        return folder
    raise InputError(
        f"{folder} has no predictions for {name}. Add {name}/ with PNGs, {name}.h5 or {name}.npy."
    )


def _events_file(path: Path) -> Path:
    return path / "events.h5" if path.is_dir() else path


def _read_masks(path: Path, recording: Recording, position: int, with_events: bool) -> Iterator[Sample]:
    truths = mask_timeline(recording)
    load, positions = _pair_masks(path, recording, truths)
    for index, time in enumerate(truths.t.tolist()):
        truth, (label, instance) = mask_labels(recording, index), load(positions[index])
        rows, columns = truth.label.shape
        if label.shape not in ((rows, columns), (recording.height, columns)):
            raise InputError(
                f"{path}: prediction {index} is {label.shape[1]}×{label.shape[0]}, but its label is "
                f"{columns}×{rows}. Resize the predictions to the labels."
            )
        predicted = Labels(label[:rows], None if instance is None else instance[:rows])
        events = recording.read(time - SHOWN_US, time) if with_events else Events.empty()
        yield Sample(position, time, truth, predicted, events)


def _read_event_labels(path: Path, recording: Recording, position: int) -> Iterator[Sample]:
    """The prediction must list the recording's own events, in order."""
    if not path.exists():
        raise InputError(f"{path} is missing. Scoring over events needs a label for each event.")
    source = _load_labels(path) if path.suffix == ".npy" else open_recording(path).events.table()
    done = 0
    for window in recording.windows(SHOWN_US):
        events, first = window.events, done
        done += len(events)
        if not len(events) or done > len(source):
            continue
        if isinstance(source, np.ndarray):
            predicted = Labels(np.array(source[first:done], np.uint8))
        else:
            predicted = _labels_of_same(source.rows(first, done), events, path)
        yield Sample(position, window.end, event_labels(recording, events), predicted, events)
    if done != len(source):
        raise InputError(
            f"{path} has {len(source):,} labels, but {recording.path} has {done:,} events. "
            "Give one label for every event."
        )


def _pair_masks(
    path: Path, recording: Recording, truths: Timeline
) -> tuple[Callable[[int], Labels], Sequence[int]]:
    """What loads a predicted mask, and the position of each true mask's: by time, name or order."""
    if path.suffix == ".npy":
        raise InputError(f"{path} has no masks. If it labels events, pass --over events.")
    if path.is_file():
        stored = open_recording(path)
        return partial(mask_labels, stored), _nearest(mask_timeline(stored).t, truths.t, path)
    pngs = numbered_pngs(path.glob("masks/*")) or numbered_pngs(path.iterdir())

    def load(index: int) -> Labels:
        instances = path / "instances" / pngs[index].name
        return Labels(LabelFiles(pngs)[index], read_ids(instances) if instances.parent.is_dir() else None)

    if pngs and (times := path / "timestamps.txt").exists():
        return load, _nearest(read_times(times, len(pngs)), truths.t, times)
    if isinstance(truths.images, LabelFiles):
        positions = {png.stem: position for position, png in enumerate(pngs)}
        if all(label.stem in positions for label in truths.images.paths):
            return load, [positions[label.stem] for label in truths.images.paths]
    if len(pngs) != len(truths):
        raise InputError(
            f"{path} has {len(pngs)} PNG files for the {len(truths)} scored masks of {recording.path}. "
            "Give one for each, or list their times in timestamps.txt."
        )
    return load, range(len(pngs))


def _nearest(predicted: np.ndarray, true: np.ndarray, path: Path) -> list[int]:
    nearest = np.searchsorted(predicted[:-1] + np.diff(predicted) // 2, true)
    usual_gap = np.median(np.diff(predicted)) if len(predicted) > 1 else SHOWN_US
    if (far := np.abs(predicted[nearest] - true) > max(2 * usual_gap, SHOWN_US)).any():
        raise InputError(
            f"{path} has no prediction near the label at {true[far][0]} µs; its own run from {predicted[0]} "
            f"to {predicted[-1]}. Give times in µs on the recording's clock. If that is Metavision's, "
            "segment the RAW file with --clock metavision."
        )
    return nearest.tolist()


def _labels_of_same(predicted: Events, events: Events, path: Path) -> Labels:
    if not (np.array_equal(predicted.x, events.x) and np.array_equal(predicted.y, events.y)):
        raise InputError(f"{path} holds other events than the recording. Label every event, in order.")
    if predicted.label is not None:
        return Labels(predicted.label, predicted.instance)
    if predicted.instance is None:
        raise InputError(f"{path} has no events/label. Write a class id for each event there.")
    return objects_only(predicted.instance)


def _load_labels(path: Path) -> np.ndarray:
    try:
        labels = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a NumPy array of numbers. Save it with numpy.save.") from error
    if labels.ndim != 1 or labels.dtype.kind not in "biu" or np.any((labels < 0) | (labels > UNKNOWN)):
        raise InputError(f"{path} must hold one whole number from 0 to 255 for each event.")
    return labels
