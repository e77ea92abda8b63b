"""What `evseg info` says about each kind of thing."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evseg.formats.open import is_recording_folder, open_source
from evseg.formats.source import Hints
from evseg.formats.survey import survey
from evseg.models.spec import BUNDLED, find_model, read_spec

Facts = dict[str, Any]
Rows = Iterator[tuple[str, object]]


def describe(path: Path, **reading: Any) -> Facts:
    """Ready for JSON; `kind` says what the path is."""
    bundled = not path.is_file() and (BUNDLED / f"{path}.safetensors").is_file()
    if bundled or path.suffix == ".safetensors" or (path / "model.safetensors").is_file():
        return _model_facts(find_model(str(path)))
    if path.is_dir() and not is_recording_folder(path):
        from evseg.formats.capture import is_capture

        return _capture_facts(path) if is_capture(path) else _dataset_facts(path, reading)
    return survey(open_source(path, Hints.parse(**reading)))


def as_text(facts: Facts) -> str:
    rows = {"recording": _recording, "model": _model, "dataset": _dataset, "capture": _capture}[facts["kind"]]
    lines = (f"{name:<13} {value}" for name, value in rows(facts) if value)
    # Names come from the file, and must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _model_facts(file: Path) -> Facts:
    return {"kind": "model", "file": str(file), "bytes": file.stat().st_size, **asdict(read_spec(file))}


def _dataset_facts(folder: Path, reading: dict[str, Any]) -> Facts:
    from evseg.datasets.open import open_dataset
    from evseg.datasets.summary import summarise

    return {"kind": "dataset", **summarise(open_dataset(folder, **reading))}


def _capture_facts(folder: Path) -> Facts:
    from evseg.formats.capture import open_capture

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


def _recording(facts: Facts) -> Rows:
    events, rate = facts["events"], facts["events_per_second"]
    yield "format", facts["format"]
    yield "sensor", f"{facts['width']}×{facts['height']}"
    yield "events", f"{events:,} ({facts['on_events']:,} ON)"
    yield "time", _span(facts)
    yield "rate", rate and f"{rate:,.0f} events a second"
    hottest = "; ".join(f"{p['events']:,} events at x={p['x']}, y={p['y']}" for p in facts["hot_pixels"][:3])
    yield "hot pixels", f"{facts['hot_pixel_count']:,}, led by {hottest}" if hottest else "none"
    yield "per event", ", ".join(facts["columns"][4:])
    yield "classes", ", ".join(facts["classes"])
    yield "labels", ", ".join(f"{label}: {count / events:.1%}" for label, count in facts["labels"].items())
    yield from ((name, facts[name]) for name in ("masks", "frames"))
    yield (
        "calibration",
        ", ".join(name.replace("_", " ") for name in ("camera", "rectify_map") if facts[name]),
    )
    yield "conditions", _settings(facts["conditions"])
    yield "out of order", facts["late_events"] and f"{facts['late_events']:,} events, sorted when read"
    yield "outside", facts["events_outside"] and f"{facts['events_outside']:,} events lie outside the sensor"
    if facts["clock_jumps"]:
        yield "clock jumps", f"{facts['clock_jumps']:,}; `evseg convert --part N` keeps one part"
        for number, part in enumerate(facts["parts"], 1):
            yield f"  part {number}", f"{part['events']:,} events, {_span(part)}"
    yield from ((kind, note) for kind in ("inferred", "unclear") for note in facts[kind])


def _model(facts: Facts) -> Rows:
    yield "model", f"{facts['file']} ({facts['bytes'] / 1e6:.1f} MB)"
    yield "architecture", facts["arch"]
    yield "classes", ", ".join(facts["classes"])
    yield from ((name, _settings(facts[name])) for name in ("inputs", "options", "notes"))


def _dataset(facts: Facts) -> Rows:
    yield "dataset", facts["name"]
    yield "classes", ", ".join(facts["classes"])
    for name, split in facts["splits"].items():
        yield name, _counts(split)
        yield "  frame RMSE", split["frame_rmse"] and f"{split['frame_rmse']:.2f}"
        for condition, values in split["by"].items():
            yield from ((f"  {condition}", f"{value}: {_counts(counts)}") for value, counts in values.items())


def _capture(facts: Facts) -> Rows:
    yield "capture", f"{facts['frames']:,} frames of {facts['width']}×{facts['height']}, {_span(facts)}"
    yield from ((name, facts[name] or "none") for name in ("masks", "poses"))
    yield "classes", ", ".join(facts["classes"])
    for name, camera in facts["event_cameras"].items():
        yield name, f"{camera['events']:,} events on {camera['width']}×{camera['height']}, {_span(camera)}"


def _span(facts: Facts) -> str:
    return (
        f"{facts['start_us']} to {facts['end_us']} µs ({(facts['end_us'] - facts['start_us']) / 1e6:.3f} s)"
    )


def _counts(facts: Facts) -> str:
    return ", ".join(f"{facts[kind]:,} {kind}" for kind in ("sequences", "frames", "masks", "events"))


def _settings(values: Facts) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items() if value is not None)
