"""Predicting with the streaming segmenter, so that what is scored is what `segment` writes."""

from collections.abc import Iterator

import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.recording import Recording
from evseg.evaluation.clips import in_view_of_truth
from evseg.evaluation.samples import Labels, Sample, event_labels, mask_labels, mask_timeline
from evseg.inference.segmenter import Segmenter


def stream_events(segmenter: Segmenter, recording: Recording, position: int) -> Iterator[Sample]:
    for result in segmenter.run(recording):
        if len(events := result.window.events):
            truth, predicted = event_labels(recording, events), event_labels(recording, result.events)
            yield Sample(position, result.end, truth, predicted, events)


def stream_masks(segmenter: Segmenter, recording: Recording, position: int) -> Iterator[Sample]:
    """Each mask within the stream against the time slice that leads up to it. Ids last only in a stream."""
    times = mask_timeline(recording).t
    for result in segmenter.run(recording):
        for index in range(*np.searchsorted(times, (result.start, result.end), side="right")):
            time, truth = int(times[index]), mask_labels(recording, index)
            part = (time - 1 - result.start) * len(result.view_masks) // (result.end - result.start)
            label = in_view_of_truth(result.view_masks[part], result.view, recording, truth, UNKNOWN)
            instance = None
            if result.view_instance_masks is not None:
                instance = in_view_of_truth(
                    result.view_instance_masks[part], result.view, recording, truth, 0
                )
            yield Sample(position, time, truth, Labels(label, instance), result.window.events)
