import pytest
from event_files import assert_same, event_batches, event_stream_file, random_events
from hypothesis import given
from hypothesis import strategies as st

from evseg import InputError, open_recording
from evseg.core.errors import InputWarning


@given(event_batches(), st.booleans())
def test_dvs_and_atis_events(tmp_path_factory, events, atis):
    path = tmp_path_factory.getbasetemp() / "stream"
    path.write_bytes(event_stream_file(events, atis))
    assert_same(open_recording(path).read(), events)


def test_events_that_straddle_blocks_and_a_last_one_cut_short(tmp_path):
    events = random_events(100_000)
    (tmp_path / "a").write_bytes(event_stream_file(events)[:-2])
    with pytest.warns(InputWarning, match="cut short"):
        assert_same(open_recording(tmp_path / "a").read(), events[:-1])


def test_colour_events_are_refused(tmp_path):
    (tmp_path / "a").write_bytes(b"Event Stream\2\0\0\4" + bytes(99))
    with pytest.raises(InputError, match="type 4"):
        open_recording(tmp_path / "a")
