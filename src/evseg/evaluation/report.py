"""The report of one evaluation, as a page or a spreadsheet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evseg.core.events import UNKNOWN
from evseg.core.metrics import Match
from evseg.core.palette import Colour, default_colours
from evseg.evaluation.samples import Sample
from evseg.evaluation.scores import Evaluation, Scores
from evseg.rendering.pictures import INSTANCE_COLOURS, draw_events, instance_shades, overlay
from evseg.rendering.plots import plot_conditions
from evseg.rendering.report import render_page
from evseg.rendering.tables import csv_table

SHOWN = 4
"""Of the best samples, and of the worst."""
LISTED_RECORDINGS = 100
_RIGHT_AND_WRONG = ((0, 0, 0), (255, 60, 60))


@dataclass(frozen=True)
class _Example:
    name: str
    time: int
    score: float
    pictures: dict[str, np.ndarray]


def evaluation_page(result: Evaluation, title: str, colours: Sequence[Colour]) -> str:
    colours = (*colours, *default_colours(len(result.classes))[len(colours) :])
    examples = [_example(result, sample, score, colours) for score, sample in result.extremes]
    ranked = sorted(
        (one for one in result.recordings if one.scores.samples), key=lambda one: one.scores.primary_score
    )
    counts = result.confusion.counts
    present = np.flatnonzero(~np.isnan(result.confusion.iou)).tolist()
    bars = {
        condition: {value: scores.headline() for value, scores in values.items()}
        for condition, values in result.by_condition().items()
    }
    return render_page(
        "evaluation.html",
        title,
        result=result,
        colours=colours,
        rows=present,
        columns=present + [len(counts)] * bool(counts[:, -1].any()),
        shares=counts / np.maximum(counts.sum(axis=1, keepdims=True), 1),
        conditions=plot_conditions(bars, "%") if bars else None,
        recordings=ranked[:LISTED_RECORDINGS],
        unlisted=len(ranked[LISTED_RECORDINGS:]),
        examples={"Worst": examples[: len(examples) // 2], "Best": examples[len(examples) // 2 :][::-1]},
    )


def evaluation_csv(result: Evaluation) -> str:
    """A row for the whole, then one for each recording. An absent class has an empty cell."""
    named = [("(all)", result), *((one.name, one.scores) for one in result.recordings if one.scores.samples)]
    protocol, rows = result.protocol, []
    rules = {
        "over": protocol.over,
        "flip": protocol.flip,
        "scales": " ".join(f"{s:g}" for s in protocol.scales),
    }
    for name, scores in named:
        numbers = {k: v for k, v in Scores.to_dict(scores).items() if not isinstance(v, dict | list)}
        iou = {f"iou_{one}": scores.iou.get(one) for one in result.classes}
        rows.append({"recording": name, **numbers, **iou, **rules})
    return csv_table(rows)


def _as_matched(predicted: np.ndarray, matches: Sequence[Match]) -> np.ndarray:
    """Each predicted id becomes that of its match. Those left over move past the true ids."""
    new_ids = np.arange(2**16) + max((match.true for match in matches), default=0)
    new_ids[[match.predicted for match in matches]] = [match.true for match in matches]
    new_ids[0] = 0
    return new_ids[predicted]


def _example(result: Evaluation, sample: Sample, score: float, colours: Sequence[Colour]) -> _Example:
    scored = result.recordings[sample.recording]
    truth, predicted, known = sample.truth.label, sample.predicted.label, sample.truth.label != UNKNOWN
    if sample.predicted.instance is not None and scored.scores.matches is not None:
        renamed = _as_matched(sample.predicted.instance, scored.scores.matches)
        truth, predicted = instance_shades(sample.truth.objects), instance_shades(renamed)
        colours = INSTANCE_COLOURS
    wrong = (known & (truth != predicted)).view(np.uint8)

    width, height = scored.recording.width, scored.recording.height
    plain = draw_events(sample.events, width, height)

    def draw(ids: np.ndarray, palette: Sequence[Colour]) -> np.ndarray:
        if result.protocol.over == "events":
            return draw_events(replace(sample.events, label=ids), width, height, palette)
        return overlay(plain[: len(ids), :, 2] // 4, ids, palette)

    pictures = {
        "truth": draw(truth, colours),
        "prediction": draw(predicted, colours),
        "errors, in red": draw(wrong, _RIGHT_AND_WRONG),
    }
    return _Example(scored.name, sample.time, score, {"events": plain[: len(pictures["truth"])], **pictures})
