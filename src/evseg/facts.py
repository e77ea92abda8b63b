"""What there is to know about a recording, a dataset, a capture or a model."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from evseg.formats.open import is_recording_folder, open_source
from evseg.formats.source import Hints
from evseg.formats.validation.survey import survey
from evseg.models.checksum import verify
from evseg.models.spec import BUNDLED, count_parameters, find_model, is_onnx, read_spec

Facts = dict[str, Any]


def info(path: str | Path, **reading: Any) -> Facts:
    """What `evseg info --json` prints; `kind` says what the path is. `reading` is as for `open_recording`."""
    name, path = path, Path(path)
    bundled = not path.exists() and str(name) in (file.stem for file in BUNDLED.glob("*.safetensors"))
    if bundled or path.suffix == ".safetensors" or is_onnx(path) or (path / "model.safetensors").is_file():
        return _model_facts(find_model(path))
    if path.is_dir() and not is_recording_folder(path):
        from evseg.formats.capture.folder import is_capture

        return _capture_facts(path) if is_capture(path) else _dataset_facts(path, reading)
    return survey(open_source(path, Hints.parse(**reading)))


def _model_facts(file: Path) -> Facts:
    spec = read_spec(file)
    facts = {"kind": "model", "file": str(file), "bytes": file.stat().st_size}
    if not is_onnx(file):
        verify(file)
        facts["parameters"] = count_parameters(file)
    return facts | asdict(spec)


def _dataset_facts(folder: Path, reading: dict[str, Any]) -> Facts:
    from evseg.datasets.open import open_dataset
    from evseg.datasets.summary import summarise

    return {"kind": "dataset", **summarise(open_dataset(folder, **reading))}


def _capture_facts(folder: Path) -> Facts:
    from evseg.formats.capture.folder import open_capture

    capture = open_capture(folder, need_masks=False)
    return {
        "kind": "capture",
        "width": capture.camera.width,
        "height": capture.camera.height,
        "frames": len(capture.t),
        "masks": len(capture.annotated),
        "poses": len(capture.trajectory.t) if capture.trajectory else 0,
        "start_us": int(capture.t[0]),
        "end_us": int(capture.t[-1]),
        "classes": list(capture.classes),
        "event_cameras": {
            camera.name: survey(
                open_source(camera.recording.path, Hints((camera.camera.width, camera.camera.height)))
            )
            for camera in capture.event_cameras
        },
    }
