"""Scoring a model. Under torch.distributed every rank must call this, and each gets the whole result."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TypeVar

import torch

from evseg.core.errors import warn
from evseg.core.recording import Recording
from evseg.evaluation.augmentation import Averaged
from evseg.evaluation.clips import predict_clips
from evseg.evaluation.protocol import Protocol, choose_classes, choose_over, fingerprint
from evseg.evaluation.ranks import counted, share_of
from evseg.evaluation.samples import Sample, mask_timeline
from evseg.evaluation.scores import Evaluation
from evseg.evaluation.streams import stream_events, stream_masks
from evseg.evaluation.tally import tally
from evseg.inference.backends.pytorch import pick_device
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
    flip: bool = False,
    scales: Sequence[float] = (1.0,),
    limit: int | None = None,
    keep: int = 0,
    device: str | torch.device | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score `model` on at most `limit` samples, and `keep` that many of the best and the worst."""
    model.spec.require_masks()
    device = pick_device(device)
    chosen = choose_over(over, recordings, prefer_events=model.instances or model.slices > 1)
    objects_only = model.instances or model.spec.notes.get("class_agnostic", False)
    classes, class_agnostic = choose_classes(model.spec.classes, objects_only, recordings, unknown)
    learnt = set(model.spec.notes.get("recordings", ()))
    trained_on = sum(fingerprint(one) in learnt for one in recordings) if learnt else 0

    if flip or tuple(scales) != (1,):
        model = Averaged(model, flip, scales)

    window = _describe_window(model.spec.inputs)
    if chosen == "events" or model.instances:
        source = f"Each recording is streamed in windows of {window}, as `evseg segment` does."
        samples = _streamed(model, recordings, chosen, limit, device, progress)
    else:
        source = f"Each mask is predicted from the {model.segments} × {window} before its time."
        masks = [(i, index) for i, one in enumerate(recordings) for index in range(len(mask_timeline(one)))]
        masks = list(share_of(_spread(masks, limit)))
        samples = counted(predict_clips(model, recordings, masks, device), len(masks), progress)
    if "frame" in model.needs:
        source += f" {_describe_frames(model.spec.inputs, recordings)}"
    protocol = Protocol(
        classes, chosen, source, matched or model.instances, class_agnostic, flip, tuple(scales), trained_on
    )
    if trained_on:
        warn(protocol.training_data_note())
    return tally(samples, recordings, protocol, keep)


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
    for i in counted(positions, len(positions), progress):
        yield from islice(stream(segmenter, recordings[i], i), limit and limit // len(chosen))


def _spread(items: Sequence[Item], most: int | None) -> Sequence[Item]:
    if most is None or len(items) <= most:
        return items
    return [items[(2 * i + 1) * len(items) // (2 * most)] for i in range(most)]


def _describe_frames(settings: InputSettings, recordings: Sequence[Recording]) -> str:
    """This tells whether a score is from events alone."""
    bare = sum(settings.pictures or not one.frames for one in recordings)
    if bare == len(recordings):
        return "The model's frame is a picture, reconstructed from the events up to then."
    stand_ins = f", or reconstructed pictures in the {bare:,} of {len(recordings):,} that have none"
    return f"The model reads the recordings' frames{stand_ins if bare else ''}."


def _describe_window(settings: InputSettings) -> str:
    count = settings.window_events
    return f"{settings.window_us / 1000:g} ms" if count is None else f"{count:,} events"
