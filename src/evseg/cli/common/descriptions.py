"""What `evseg info` says about each kind of thing."""

from collections.abc import Iterator

from evseg.core.errors import printable
from evseg.facts import Facts

Rows = Iterator[tuple[str, object]]


def as_text(facts: Facts) -> str:
    rows = {"recording": _recording, "model": _model, "dataset": _dataset, "capture": _capture}[facts["kind"]]
    return "\n".join(printable(f"{name:<13} {value}") for name, value in rows(facts) if value)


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
    yield (
        "dropped",
        facts["dropped_events"] and f"{facts['dropped_events']:,} stray events, not counted above",
    )
    if facts["clock_jumps"]:
        yield "clock jumps", f"{facts['clock_jumps']:,}; `evseg convert --part N` keeps one part"
        for number, part in enumerate(facts["parts"], 1):
            yield f"  part {number}", f"{part['events']:,} events, {_span(part)}"
    yield from ((kind, note) for kind in ("inferred", "unclear") for note in facts[kind])


def _model(facts: Facts) -> Rows:
    yield "model", f"{facts['file']} ({facts['bytes'] / 1e6:.1f} MB)"
    yield "architecture", facts["arch"]
    yield "classes", ", ".join(facts["classes"])
    if "parameters" in facts:
        yield "parameters", f"{facts['parameters']:,}"
    yield from ((name, _settings(facts[name])) for name in ("inputs", "options"))
    yield (
        "notes",
        _settings(facts["notes"] | {"recordings": len(facts["notes"].get("recordings", ())) or None}),
    )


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
