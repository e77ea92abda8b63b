"""Scoring recordings. Under torch.distributed every rank must call these, and each gets the whole result."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch

from evseg.core.progress import progress_bar
from evseg.core.recording import Recording
from evseg.evaluation import predictions
from evseg.evaluation.clips import predict_clips
from evseg.evaluation.protocol import Protocol, by_id, choose_over, common_classes, recording_names
from evseg.evaluation.ranks import share_of
from evseg.evaluation.samples import Sample, mask_timeline
from evseg.evaluation.scores import Evaluation
from evseg.evaluation.streams import stream_events, stream_masks
from evseg.evaluation.tally import tally
from evseg.inference.backend import pick_device
from evseg.inference.segmenter import Segmenter
from evseg.models.base import Model
from evseg.models.spec import InputSettings

Item = TypeVar("Item")
SHORTEST_STREAM = 10
"""Under a `limit`, each recording that is streamed gets this many samples, so that history counts."""


def score(
    model: Model,
    recordings: Sequence[Recording],
    *,
    over: str | None = None,
    matched: bool = False,
    unknown: bool = False,
    limit: int | None = None,
    keep: int = 0,
    device: str | torch.device | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score `model` on at most `limit` samples, and `keep` that many of the best and the worst.

    `unknown` objects are not the model's classes, whatever they are called: only their ids are compared.
    """
    device, own = pick_device(device), model.spec.classes
    chosen = choose_over(over, recordings, prefer_events=model.instances or model.slices > 1)
    class_agnostic = model.instances and len(own) == 2
    if class_agnostic:
        classes = own
    elif unknown:
        classes = by_id(max((recording.classes for recording in recordings), key=len), own)
    else:
        classes = common_classes(own, recordings)

    window = _describe_window(model.spec.inputs)
    if chosen == "events" or model.instances:
        source = f"Each recording is streamed in windows of {window}, as `evseg segment` does."
        samples = _streamed(model, recordings, chosen, limit, device, progress)
    else:
        source = f"Each mask is predicted from the {model.segments} × {window} before its time."
        masks = [(i, index) for i, one in enumerate(recordings) for index in range(len(mask_timeline(one)))]
        masks = list(share_of(_spread(masks, limit)))
        samples = _counted(predict_clips(model, recordings, masks, device), len(masks), progress)
    protocol = Protocol(classes, chosen, source, matched or model.instances, class_agnostic)
    return tally(samples, recordings, protocol, keep)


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
    paths = [predictions.locate(folder, name, len(recordings) == 1) for name in recording_names(recordings)]
    chosen = choose_over(over, recordings, prefer_events=predictions.holds_event_labels(paths[0]))
    positions = share_of(range(len(recordings)))

    def read(i: int) -> Iterator[Sample]:
        if chosen == "events":
            return predictions.read_event_labels(paths[i], recordings[i], i)
        return predictions.read_masks(paths[i], recordings[i], i, with_events=keep > 0)

    samples = (sample for i in _counted(positions, len(positions), progress) for sample in read(i))
    classes = by_id(classes, max((recording.classes for recording in recordings), key=len))
    return tally(
        samples, recordings, Protocol(classes, chosen, "Predictions are read from files.", matched), keep
    )


def _streamed(
    model: Model,
    recordings: Sequence[Recording],
    over: str,
    limit: int | None,
    device: torch.device,
    progress: bool,
) -> Iterator[Sample]:
    segmenter = Segmenter(model, device=str(device))
    stream = stream_events if over == "events" else stream_masks
    chosen = _spread(range(len(recordings)), limit and max(1, limit // SHORTEST_STREAM))
    positions = share_of(chosen)
    for i in _counted(positions, len(positions), progress):
        yield from islice(stream(segmenter, recordings[i], i), limit and limit // len(chosen))


def _spread(items: Sequence[Item], most: int | None) -> Sequence[Item]:
    if most is None or len(items) <= most:
        return items
    return [items[(2 * i + 1) * len(items) // (2 * most)] for i in range(most)]


def _counted(items: Iterable[Item], total: int, show: bool) -> Iterator[Item]:
    with progress_bar("Scoring", total, show) as update:
        for item in items:
            yield item
            update(advance=1)


def _describe_window(settings: InputSettings) -> str:
    count = settings.window_events
    return f"{settings.window_us / 1000:g} ms" if count is None else f"{count:,} events"
