"""Catching times that were exported from Metavision, which shifts a RAW file's clock to start near 0."""

import numpy as np

from evseg.core.errors import InputError
from evseg.core.recording import Recording


def refuse_shifted_times(recording: Recording, times: np.ndarray, what: str, tolerance_us: int) -> None:
    """For times that begin before the events do, yet all fall among them if counted from the first event."""
    start = int(next(iter(recording)).t[0])
    if not 0 <= times[0] < start - tolerance_us:
        return
    if next(recording.events.chunks(start + int(times[-1]) - tolerance_us), None) is not None:
        raise InputError(
            f"{recording.path}: its events start at {start} µs, but {what} ({times[0]} to {times[-1]} µs) "
            "seem to count from the first event, as Metavision's do. Put both on one clock, t_offset "
            "included: `evseg convert FILE.raw FILE.h5 --clock metavision` writes events on Metavision's. "
            f"If the clocks do agree, remove {what} that come before the events."
        )
