"""`evseg label`: from a capture to labelled recordings and a report."""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

import numpy as np

from evseg.core.capture import Capture, EventCamera
from evseg.core.errors import InputError, unknown_name
from evseg.core.events import UNKNOWN, Events
from evseg.core.runtime.output import new_folder
from evseg.core.runtime.progress import progress_bar
from evseg.core.runtime.threads import WORKERS
from evseg.formats.annotations.objects import classes_of
from evseg.formats.capture.calibration import RigCamera, find_calibration, read_calibration, write_camchain
from evseg.formats.capture.folder import open_capture
from evseg.formats.stored import RecordingWriter
from evseg.labelling.checks import require_in_view, scene_points
from evseg.labelling.geometric import GeometricMethod
from evseg.labelling.icp import IcpMethod
from evseg.labelling.review.findings import CameraReview
from evseg.labelling.review.report import render_report
from evseg.labelling.steps import Method
from evseg.labelling.streaming import label_steps

METHODS = ("3d", "icp")
PRODUCTS = ("cam[0-9].h5", "cam[0-9][0-9].h5", "camchain.yaml", "report.html")


@dataclass(frozen=True)
class Summary:
    """`seconds` is how long labelling took, and `recorded` how long the capture is."""

    out: Path
    cameras: list[CameraReview]
    seconds: float
    recorded: float


def label(
    capture: str | Path | Capture,
    out: str | Path,
    *,
    method: str = "3d",
    overwrite: bool = False,
    progress: bool = False,
) -> Summary:
    """Writes `out`/cam1.h5 and so on, with labels and depths, a corrected camchain and a report."""
    began, out, method = perf_counter(), Path(out), method.lower()
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    capture = capture if isinstance(capture, Capture) else open_capture(capture)
    points = scene_points(capture)
    for rig in capture.event_cameras:
        require_in_view(capture, rig, points)
        if out.resolve() == rig.recording.path.parent.resolve():
            raise InputError(f"{out} holds the capture's own events. Choose another output folder.")
    with (
        new_folder(out, PRODUCTS, overwrite, verb="label", inputs=[capture.path]) as folder,
        progress_bar("Following the camera", len(capture.t), progress) as update,
        ThreadPoolExecutor(WORKERS) as pool,
    ):
        labeller: Method
        if method == "icp":
            labeller = IcpMethod(capture)
        else:
            distance = float(np.median(points[:, 2]))
            labeller = GeometricMethod(capture, distance, pool, lambda frame: update(completed=frame))
            _write_camchain(folder / "camchain.yaml", capture, [one.rig for one in labeller.calibrations])
        cameras = _write_events(capture, labeller, folder, pool, update)
        (folder / "report.html").write_text(render_report(capture, cameras, method, labeller), "utf-8")
    return Summary(out, cameras, perf_counter() - began, int(capture.t[-1] - capture.t[0]) / 1e6)


def _write_camchain(path: Path, capture: Capture, corrected: list[EventCamera]) -> None:
    """The whole chain, with any cameras that have no recording as they were."""
    given = read_calibration(files) if (files := find_calibration(capture.path)) else []
    chain = {member.name: member for member in given}
    members: list[RigCamera | EventCamera] = [RigCamera("cam0", capture.camera), *corrected]
    for member in members:
        topic = chain[member.name].topic if member.name in chain else ""
        chain[member.name] = RigCamera(member.name, member.camera, member.from_colour, topic)
    write_camchain(path, list(chain.values()))


def _write_events(
    capture: Capture, method: Method, folder: Path, pool: Executor, update: Callable[..., None]
) -> list[CameraReview]:
    rigs = [one.rig for one in method.calibrations]
    reviews = list(map(CameraReview, method.calibrations))
    classes, class_ids = classes_of(capture.classes)

    def by_class(events: Events) -> Events:
        """Where objects share a class, the masks' ids become instance ids."""
        if len(classes) == len(capture.classes):
            return events
        ids = np.asarray(events.label)
        return replace(events, label=class_ids[ids], instance=np.where(ids == UNKNOWN, 0, ids))

    with ExitStack() as files:
        writers = [
            files.enter_context(
                RecordingWriter(
                    folder / f"{rig.name}.h5", rig.camera.width, rig.camera.height, classes,
                    rig.recording.conditions, rig.camera,
                )
            )
            for rig in rigs
        ]  # fmt: skip
        for step, results in label_steps(method, pool):
            for number, labelled in results.items():
                writers[number].add_events(by_class(labelled.events))
                reviews[number].add(step, labelled, step.frame / len(capture.t) if step else 0)
            if step:
                update(completed=step.frame, description="Labelling events")
    return reviews
