"""report.html: the review of one labelling run."""

from collections.abc import Callable

import numpy as np

from evseg.core.capture import Capture
from evseg.core.events import UNKNOWN
from evseg.labelling.review.findings import CameraReview, Row, suggest
from evseg.labelling.steps import Method
from evseg.rendering.pictures import INSTANCE_COLOURS, PLAIN, UNLABELLED, draw_events
from evseg.rendering.report import render_page

_MAX_POINTS = 400


def render_report(capture: Capture, cameras: list[CameraReview], name: str, method: Method) -> str:
    to_annotate, to_correct = suggest(capture, cameras, method)
    start, length = int(capture.t[0]), max(int(capture.t[-1] - capture.t[0]), 1)
    return render_page(
        "label.html",
        f"Labels for {capture.path.resolve().name}",
        method=name,
        notes=method.notes,
        frames=len(capture.t),
        seconds=(capture.t - start) / 1e6,
        annotated=len(capture.annotated),
        cameras=cameras,
        pictures=[_pictures(camera) for camera in cameras],
        legend=_legend(capture, cameras),
        charts=[
            _chart("Alignment residual", "px", cameras, lambda row: row.residual, start, length),
            _chart("Left unknown", "%", cameras, lambda row: 100 * row.unknown / row.events, start, length),
        ],
        to_annotate=to_annotate,
        to_correct=to_correct,
    )


def _pictures(review: CameraReview) -> list[tuple[int, np.ndarray]]:
    camera = review.rig.camera
    return [
        (step.frame, draw_events(events, camera.width, camera.height, INSTANCE_COLOURS))
        for step, events in review.samples.values()
    ]


def _legend(capture: Capture, cameras: list[CameraReview]) -> list[tuple[str, tuple[int, ...], np.ndarray]]:
    """The name, colour and events in each camera of every id that occurs."""
    counts = np.array([camera.counts for camera in cameras])
    names = {0: "background"} | dict(enumerate(capture.classes)) | {UNKNOWN: "unknown"}
    colours = (PLAIN, *INSTANCE_COLOURS[1:], UNLABELLED)
    return [
        (f"{number} {names.get(number, '')}", colours[number], counts[:, number])
        for number in np.flatnonzero(counts.sum(axis=0)).tolist()
    ]


def _chart(
    title: str, unit: str, cameras: list[CameraReview], value: Callable[[Row], float], start: int, length: int
) -> dict[str, object]:
    """Each camera's line as SVG points in a box of 100 × 100, whose top is the value `top`."""
    series = []
    for camera in cameras:
        points = np.array([(row.step.middle, value(row)) for row in camera.rows]).reshape(-1, 2)
        points = points[np.isfinite(points[:, 1])]
        parts = np.array_split(points, min(len(points), _MAX_POINTS)) if len(points) else []
        series.append([part[part[:, 1].argmax()] for part in parts])  # the worst of each part
    top = float(np.ceil(max([1.0, *(y for points in series for _, y in points)])))
    lines = [
        " ".join(
            f"{np.clip(100 * (t - start) / length, 0, 100):.2f},{100 - 100 * y / top:.2f}" for t, y in points
        )
        for points in series
    ]
    return {"title": title, "unit": unit, "top": top, "lines": lines}
