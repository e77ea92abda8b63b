"""Cameras, through their drivers. Each gives its size and chunks of events, or None when none came."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import numpy as np

from evseg.core.errors import InputError
from evseg.core.runtime.extras import MissingExtra, naming_extra

Camera = tuple[tuple[int, int], Iterator[np.ndarray | None]]

_POLL_S = 0.002


@contextmanager
def _inivation(serial: str | None) -> Iterator[Camera]:
    import dv_processing as dv

    try:
        camera = dv.io.camera.open(serial) if serial else dv.io.camera.open()
    except IndexError:  # The driver takes the first of the cameras that it found, even if there are none.
        raise RuntimeError("none is plugged in") from None
    camera.setTimeInterval(timedelta(seconds=_POLL_S))  # The driver would hold events back for longer.

    def chunks() -> Iterator[np.ndarray | None]:
        while camera.isRunning():
            if (batch := camera.getNextEventBatch()) is None:
                time.sleep(_POLL_S)
            yield None if batch is None else batch.numpy()
        raise RuntimeError("it was disconnected")

    yield camera.getEventResolution(), chunks()


@contextmanager
def _prophesee(serial: str | None) -> Iterator[Camera]:
    with _open_prophesee(serial) as device:
        properties = device.properties()
        yield (
            (properties.width, properties.height),
            (packet and packet.polarity_events for _, packet in device),
        )


def _open_prophesee(serial: str | None) -> Any:
    """Tries each USB model by name. Given no model, the driver would also search the local network."""
    import neuromorphic_drivers as nd

    failures = []
    for model in (nd.prophesee_evk4, nd.prophesee_evk3_hd, nd.centuryarks_vga):
        try:
            return nd.open(configuration=model.Configuration(), iterator_timeout=_POLL_S, serial=serial)
        except RuntimeError as error:
            failures.append(str(error))
    raise RuntimeError("; ".join(dict.fromkeys(failures)))


DRIVERS = {"inivation": _inivation, "prophesee": _prophesee}


@contextmanager
def open_camera(make: str | None, serial: str | None) -> Iterator[Camera]:
    """The camera of that make and serial number, or the first that is plugged in."""
    with ExitStack() as stack:
        failures: dict[str, Exception] = {}
        for name in [make] if make else DRIVERS:
            try:
                with naming_extra():
                    size, chunks = stack.enter_context(DRIVERS[name](serial))
            except (RuntimeError, ValueError, MissingExtra) as error:
                failures[name] = error
            else:
                yield size, _reporting_loss(chunks, name)
                return
    causes = "".join(f"\n  {name}: {error}" for name, error in failures.items())
    raise InputError(
        f"No camera could be opened.{causes}\nCheck its cable and udev rules, or name a recording to replay."
    )


def _reporting_loss(chunks: Iterator[np.ndarray | None], make: str) -> Iterator[np.ndarray | None]:
    try:
        yield from chunks
    except RuntimeError as error:
        raise InputError(f"The {make} camera stopped: {error}. Plug it in again, and restart.") from error
