"""One entry to the three simulators."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from evseg.core.errors import unknown_name

_SIMULATORS = {
    "motion": "motion.simulate:simulate_motion",
    "tabletop": "tabletop.simulate:simulate_tabletop",
    "frames": "frames:simulate_frames",
}


def simulate(kind: str, /, out: str | Path, **options: Any) -> Path:
    """Writes labelled recordings to `out`. The options are the flags of `evseg simulate KIND`."""
    if kind not in _SIMULATORS:
        raise unknown_name("simulator", kind, _SIMULATORS)
    return resolve_name(f"evseg.simulation.{_SIMULATORS[kind]}")(out, **options)
