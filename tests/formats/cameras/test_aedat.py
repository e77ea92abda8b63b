import aedat
import lz4.frame
import numpy as np
import pytest
from event_files import aedat2_file, aedat4_file, assert_same, event_batches, random_events
from hypothesis import given
from hypothesis import strategies as st

from evseg import InputError, open_recording
from evseg.core.errors import InputWarning


@given(event_batches(start=st.sampled_from([0, 2**31 - 9, 2**32 - 9])))
def test_aedat2_davis_is_upright_and_skips_other_words(tmp_path_factory, events):
    path = tmp_path_factory.getbasetemp() / "davis"
    path.write_bytes(aedat2_file(events))
    assert_same(open_recording(path).read(), events)


def test_aedat2_dvs128(tmp_path):
    events = random_events(size=(128, 128))
    (tmp_path / "a").write_bytes(aedat2_file(events, "ch.unizh.ini.jaer.chip.retina.DVS128"))
    assert open_recording(tmp_path / "a").width == 128
    assert_same(open_recording(tmp_path / "a").read(), events)


def test_aedat2_with_a_preference_over_several_lines(tmp_path):
    events = random_events()
    chip = 'DAVI346\r\n#<entry value="a\nb"/>\r\n\r\n#End Of ASCII Header'
    (tmp_path / "a").write_bytes(aedat2_file(events, chip))
    assert_same(open_recording(tmp_path / "a").read(), events)


def test_aedat2_that_names_no_camera(tmp_path):
    events = random_events()
    (tmp_path / "a").write_bytes(aedat2_file(events, chip=""))
    assert_same(open_recording(tmp_path / "a").read(), events)

    events = events[events.x > 200]
    (tmp_path / "a").write_bytes(aedat2_file(events, chip=""))
    with pytest.raises(InputError, match="--size"):
        open_recording(tmp_path / "a")
    assert_same(open_recording(tmp_path / "a", size="346x260").read(), events)


@pytest.mark.parametrize(("compress", "code"), [(bytes, 0), (lz4.frame.compress, 1)])
def test_aedat4_with_colour_frames(tmp_path, compress, code):
    events, bgr = random_events(), np.random.default_rng(0).integers(0, 256, (260, 346, 3), np.uint8)
    (tmp_path / "a").write_bytes(aedat4_file(events, [(5, bgr), (9, bgr // 2)], compress, code))
    recording = open_recording(tmp_path / "a")
    assert_same(recording.read(), events)
    assert recording.frames.t.tolist() == [5, 9]
    np.testing.assert_array_equal(recording.frames[1], bgr[..., ::-1] // 2)
    np.testing.assert_array_equal(recording.frames[0], next(aedat.Decoder(tmp_path / "a"))["frame"]["pixels"])


def test_aedat4_cameras_are_chosen_by_name(tmp_path):
    events = random_events()
    streams = [("EVTS", "left"), ("FRME", "right"), ("EVTS", "right")]
    (tmp_path / "a").write_bytes(aedat4_file(events, [(5, np.ones((260, 346, 3), "u1"))], streams=streams))
    with pytest.raises(InputError, match="--topic from: left, right"):
        open_recording(tmp_path / "a")
    left, right = (open_recording(tmp_path / "a", topic=name) for name in ("left", "right"))
    assert_same(left.read(), events)
    assert (left.frames, len(right.frames)) == (None, 1)


def test_aedat4_cut_short_keeps_its_whole_packets(tmp_path):
    events = random_events()
    (tmp_path / "a").write_bytes(aedat4_file(events)[:-100])
    with pytest.warns(InputWarning, match="cut short"):
        assert_same(open_recording(tmp_path / "a").read(), events[:2500])
