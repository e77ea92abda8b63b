"""Predictions that another tool, or `evseg segment`, left in a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN, Events
from evseg.core.recording import ImageSource, Recording, Timeline
from evseg.evaluation.protocol import Protocol, by_id, choose_over, recording_names
from evseg.evaluation.ranks import counted, share_of
from evseg.evaluation.samples import Labels, Sample, event_labels, mask_labels, mask_timeline
from evseg.evaluation.scores import Evaluation
from evseg.evaluation.tally import tally
from evseg.formats.label_files import LabelFiles, numbered_pngs, read_times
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
    keep: int = 0,
    progress: bool = False,
) -> Evaluation:
    paths = [_locate(folder, name, len(recordings) == 1) for name in recording_names(recordings)]
    chosen = choose_over(over, recordings, prefer_events=_holds_event_labels(paths[0]))

    def read(i: int) -> Iterator[Sample]:
        if chosen == "events":
            return _read_event_labels(paths[i], recordings[i], i)
        return _read_masks(paths[i], recordings[i], i, with_events=keep > 0)

    positions = share_of(range(len(recordings)))
    samples = (sample for i in counted(positions, len(positions), progress) for sample in read(i))
    classes = by_id(classes, max((recording.classes for recording in recordings), key=len))
    return tally(
        samples, recordings, Protocol(classes, chosen, "Predictions are read from files.", matched), keep
    )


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


def _holds_event_labels(path: Path) -> bool:
    return (
        path.suffix == ".npy"
        or (path / "events.h5").exists()
        or (path.is_file() and not open_recording(path).masks)
    )


def _read_masks(path: Path, recording: Recording, position: int, with_events: bool) -> Iterator[Sample]:
    truths = mask_timeline(recording)
    masks, positions = _pair_masks(path, recording, truths)
    for index, time in enumerate(truths.t.tolist()):
        truth, mask = mask_labels(recording, index), masks[positions[index]]
        rows, columns = truth.label.shape
        if mask.shape not in ((rows, columns), (recording.height, columns)):
            raise InputError(
                f"{path}: prediction {index} is {mask.shape[1]}×{mask.shape[0]}, but its label is "
                f"{columns}×{rows}. Resize the predictions to the labels."
            )
        events = recording.read(time - SHOWN_US, time) if with_events else Events.empty()
        yield Sample(position, time, truth, Labels(mask[:rows]), events)


def _read_event_labels(path: Path, recording: Recording, position: int) -> Iterator[Sample]:
    """The prediction must list the recording's own events, in order."""
    path = path / "events.h5" if path.is_dir() else path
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


def _pair_masks(path: Path, recording: Recording, truths: Timeline) -> tuple[ImageSource, Sequence[int]]:
    """The predicted masks, and the position of each true mask's among them: by time, name or order."""
    if path.is_file():
        if path.suffix == ".npy" or (masks := open_recording(path).masks) is None:
            raise InputError(f"{path} has no masks. If it labels events, pass --over events.")
        return masks, _nearest(masks.t, truths.t, path)
    pngs = numbered_pngs(path.glob("masks/*")) or numbered_pngs(path.iterdir())
    if pngs and (times := path / "timestamps.txt").exists():
        return LabelFiles(pngs), _nearest(read_times(times, len(pngs)), truths.t, times)
    if isinstance(truths.images, LabelFiles):
        positions = {png.stem: position for position, png in enumerate(pngs)}
        if all(label.stem in positions for label in truths.images.paths):
            return LabelFiles(pngs), [positions[label.stem] for label in truths.images.paths]
    if len(pngs) != len(truths):
        raise InputError(
            f"{path} has {len(pngs)} PNG files for the {len(truths)} scored masks of {recording.path}. "
            "Give one for each, or list their times in timestamps.txt."
        )
    return LabelFiles(pngs), range(len(pngs))


def _nearest(predicted: np.ndarray, true: np.ndarray, path: Path) -> list[int]:
    nearest = np.searchsorted(predicted[:-1] + np.diff(predicted) // 2, true)
    usual_gap = np.median(np.diff(predicted)) if len(predicted) > 1 else SHOWN_US
    if (far := np.abs(predicted[nearest] - true) > max(2 * usual_gap, SHOWN_US)).any():
        raise InputError(
            f"{path} has no prediction near the label at {true[far][0]} µs; its own run from {predicted[0]} "
            f"to {predicted[-1]}. Give times in µs on the recording's clock."
        )
    return nearest.tolist()


def _labels_of_same(predicted: Events, events: Events, path: Path) -> Labels:
    if not (np.array_equal(predicted.x, events.x) and np.array_equal(predicted.y, events.y)):
        raise InputError(f"{path} holds other events than the recording. Label every event, in order.")
    if predicted.label is None:
        raise InputError(f"{path} has no events/label. Write a class id for each event there.")
    return Labels(predicted.label, predicted.instance)


def _load_labels(path: Path) -> np.ndarray:
    try:
        labels = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a NumPy array of numbers. Save it with numpy.save.") from error
    if labels.ndim != 1 or labels.dtype.kind not in "biu" or np.any((labels < 0) | (labels > UNKNOWN)):
        raise InputError(f"{path} must hold one whole number from 0 to 255 for each event.")
    return labels
