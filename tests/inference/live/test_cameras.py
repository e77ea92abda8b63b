"""The drivers' own Python classes, with only the opening of a device replaced. No camera is involved."""

import inspect
import sys
from contextlib import contextmanager
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from random_events import SIZE, random_events

from evseg import Events, InputError
from evseg.inference.live.sources import open_source

EVENTS = random_events()


def read_until_lost(source):
    parts = []
    with open_source(source, repeat=False) as (camera, packets), pytest.raises(InputError, match="stopped"):
        parts.extend(packet.events for packet in packets)
    found = Events.concatenate(parts)
    assert all(np.array_equal(found.columns()[name], column) for name, column in EVENTS.columns().items())
    return camera.width, camera.height


@pytest.fixture(autouse=True)
def without_drivers(monkeypatch):
    """A test gets back only the driver that it asks for, so none can reach a real device."""
    drivers = {}
    for name in ("dv_processing", "neuromorphic_drivers"):
        drivers[name] = pytest.importorskip(name)
        monkeypatch.setitem(sys.modules, name, None)

    def restore(name):
        monkeypatch.setitem(sys.modules, name, drivers[name])
        return drivers[name]

    return restore


def test_an_inivation_camera(without_drivers, monkeypatch, tmp_path):
    dv, path, asked = without_drivers("dv_processing"), str(tmp_path / "camera.aedat4"), []
    store = dv.EventStore()
    for x, y, t, p in zip(*(column.tolist() for column in EVENTS.columns().values()), strict=True):
        store.push_back(t, x, y, bool(p))
    writer = dv.io.MonoCameraWriter(path, dv.io.MonoCameraWriter.EventOnlyConfig("camera", SIZE))
    writer.setPackagingCount(250)
    writer.writeEvents(store)
    del writer

    class Camera(dv.io.MonoCameraRecording):
        """A recording shares its reading methods with the cameras, through InputBase."""

        def setTimeInterval(self, interval):
            assert "timedelta" in dv.io.camera.CameraInputBase.setTimeInterval.__doc__
            asked.append(interval)

    monkeypatch.setattr(dv.io.camera, "open", lambda serial: asked.append(serial) or Camera(path))
    assert read_until_lost("iniVation:DXA00123") == SIZE
    assert asked == ["DXA00123", timedelta(milliseconds=2)]


def test_a_prophesee_camera_is_found_with_no_name_given(without_drivers, monkeypatch):
    nd, closed = without_drivers("neuromorphic_drivers"), []
    rows = np.zeros(len(EVENTS), [("t", "<u8"), ("x", "<u2"), ("y", "<u2"), ("on", "?")])
    rows["t"], rows["x"], rows["y"], rows["on"] = EVENTS.t, EVENTS.x, EVENTS.y, EVENTS.p

    class Device:
        properties = nd.prophesee_evk3_hd.Properties

        def __iter__(self):
            for part in (None, rows[:1000], None, rows[1000:]):
                yield None, SimpleNamespace(polarity_events=part)
                yield None, None
            raise RuntimeError("Transfer(NoDevice)")

    @contextmanager
    def opened():
        yield Device()
        closed.append(True)

    def open_device(signature=inspect.signature(nd.open), **options):  # noqa: B008
        signature.bind(**options)
        if not isinstance(options["configuration"], nd.prophesee_evk3_hd.Configuration):
            raise RuntimeError("no such device")
        return opened()

    monkeypatch.setattr(nd, "open", open_device)
    assert "polarity_events" in nd.Evt3Packet.__annotations__
    assert read_until_lost(None) == (1280, 720)
    assert closed


def test_without_an_inivation_camera_the_next_make_is_tried(without_drivers, monkeypatch):
    monkeypatch.setattr(without_drivers("dv_processing").io.camera, "open", [].pop)  # It raises IndexError.
    message = r"inivation: none is plugged in\n  prophesee: "
    with pytest.raises(InputError, match=message), open_source(None, repeat=False):
        pass


def test_with_no_driver_the_message_has_the_pip_line():
    with pytest.raises(InputError, match=r"pip install 'evseg\[cameras\]'"), open_source(None, repeat=False):
        pass
