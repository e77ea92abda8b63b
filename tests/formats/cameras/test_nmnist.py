import numpy as np
import pytest
from event_files import assert_same, random_events, rows

from evseg import InputError, open_recording
from evseg.formats.open import find_recordings


def words(events, offset=0):
    return b"".join(bytes([x, y]) + (p << 23 | t - offset).to_bytes(3) for x, y, t, p in rows(events))


@pytest.mark.parametrize(("reach", "size"), [((30, 31), (34, 34)), ((240, 180), (240, 180))])
def test_events_on_both_sides_of_an_overflow(tmp_path, reach, size):
    events = random_events(size=reach)
    (tmp_path / "a.bin").write_bytes(
        words(events[:900]) + bytes([0, 240, 0, 0, 0]) + words(events[900:], 8192)
    )
    recording = open_recording(tmp_path / "a.bin")
    assert (recording.width, recording.height) == size
    assert_same(recording.read(), events)


def test_other_data_with_the_suffix_is_not_taken_for_events(tmp_path):
    (tmp_path / "events.bin").write_bytes(words(random_events(size=(34, 34))))
    np.random.default_rng(0).normal(size=5000).astype("f4").tofile(tmp_path / "weights.bin")
    np.arange(5000).tofile(tmp_path / "counts.bin")
    passed_over = []
    assert find_recordings(tmp_path, passed_over) == [tmp_path / "events.bin"]
    assert passed_over == [tmp_path / "counts.bin", tmp_path / "weights.bin"]
    with pytest.raises(InputError, match="no format"):
        open_recording(tmp_path / "weights.bin")
