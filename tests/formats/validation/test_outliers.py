from dataclasses import replace

import numpy as np
import pytest
from event_files import assert_same, random_events

from evseg import Events, InputError, convert, info, open_recording
from evseg.core.errors import InputWarning
from evseg.formats.stored import RecordingWriter

EVENTS = random_events(start=60_000_000)


@pytest.fixture(params=["npz", "csv", "txt"])
def save(request, tmp_path):
    def save(**changes):
        path, columns = tmp_path / f"a.{request.param}", EVENTS.columns() | changes
        if request.param == "npz":
            np.savez(path, **columns)
        else:
            heading = "t,x,y,p" * (request.param == "csv")
            np.savetxt(
                path, np.column_stack([columns[n] for n in "txyp"]), "%.2f", ",", "\n", heading, "", ""
            )
        return path

    return save


@pytest.mark.parametrize("whole", [False, True])
def test_an_undistorted_table_loses_only_the_events_off_the_sensor(save, whole):
    stretch = 1 + 0.3 * (np.square(EVENTS.x - 173.0) + np.square(EVENTS.y - 130.0)) / 250**2
    x, y = (
        np.round(c + (v - c) * stretch, 0 if whole else 2) for v, c in [(EVENTS.x, 173.0), (EVENTS.y, 130.0)]
    )
    path, (u, v) = save(x=x, y=y), np.rint([x, y])
    inside = (u >= 0) & (u < 346) & (v >= 0) & (v < 260)
    with pytest.warns(InputWarning, match=f"dropped {(~inside).sum()} stray events outside"):
        found = open_recording(path, size="346x260").read()
    assert inside.mean() < 0.85
    assert_same(found, Events(u[inside], v[inside], EVENTS.t[inside], EVENTS.p[inside]))
    with pytest.warns(InputWarning):
        assert len(open_recording(path).read()) == np.sum((u >= 0) & (v >= 0))
    for wrong in ("128x128", "260x346"):
        with pytest.raises(InputError, match="--size"):
            open_recording(path, size=wrong).read()


@pytest.mark.parametrize(("off", "on"), [(0, 1), (-1, 1), (0, 255)])
def test_a_stray_polarity_is_dropped_and_many_stop(save, off, on):
    p = np.where(EVENTS.p, on, off)
    p[1234] = 7
    with pytest.warns(InputWarning, match="dropped 1 stray event whose polarity"):
        assert_same(open_recording(save(p=p)).read(), EVENTS[np.arange(len(p)) != 1234])
        assert info(save(p=p))["dropped_events"] == 1
    for every in (150, 5):
        p[::every] = 7
        with pytest.raises(InputError, match="polarity of event 1 "):
            open_recording(save(p=p), columns="t,x,y,p", size="346x260").read()


def with_ends(first, last):
    t = EVENTS.t.copy()
    t[:2] -= first
    t[-1] += last
    return t


def test_lone_first_and_last_events_are_dropped(save, tmp_path):
    path = save(t=with_ends(60_000_000, 600_000_000))
    with pytest.warns(InputWarning, match="stray events? far from"):
        assert_same(open_recording(path).read(), EVENTS[2:-1])
        assert info(path)["duration_us"] == np.ptp(EVENTS.t[2:-1])
        assert convert(path, tmp_path / "b.h5") == len(EVENTS) - 3


@pytest.mark.filterwarnings("error")
def test_short_pauses_slow_recordings_and_stored_ones_keep_their_ends(save, tmp_path):
    for t in (with_ends(2_000_000, 2_000_000), np.arange(len(EVENTS)) * 10_000_000):
        assert_same(open_recording(save(t=t), time_unit="us").read(), replace(EVENTS, t=t))
    events = replace(EVENTS, t=with_ends(60_000_000, 600_000_000))
    with RecordingWriter(tmp_path / "b.h5", 346, 260) as writer:
        writer.add_events(events)
    assert_same(open_recording(tmp_path / "b.h5").read(), events)


@pytest.mark.filterwarnings("error")
def test_a_slice_that_begins_or_ends_beside_a_pause_is_whole(tmp_path):
    events = replace(EVENTS, t=EVENTS.t + 60_000_000 * (np.arange(len(EVENTS)) >= 1500))
    np.savez(tmp_path / "a.npz", **events.columns())
    table = open_recording(tmp_path / "a.npz", time_unit="us").events.table()
    for first, last in [(1498, 1600), (1400, 1502)]:
        assert_same(table.rows(first, last), events[first:last])
