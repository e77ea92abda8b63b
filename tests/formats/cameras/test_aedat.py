import aedat
import lz4.frame
import numpy as np
import pytest
from event_files import aedat2_file, aedat3_file, aedat4_file, assert_same, event_batches, random_events
from hypothesis import given
from hypothesis import strategies as st

from evseg import InputError, convert, open_recording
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


def test_convert_names_the_aedat4_streams_that_it_leaves(tmp_path):
    streams = [("EVTS", "a"), ("FRME", "a"), ("IMUS", "a"), ("TRIG", "a")]
    (tmp_path / "a").write_bytes(aedat4_file(random_events(), streams=streams))
    with pytest.warns(InputWarning, match="lacks the stream IMUS, the stream TRIG of"):
        convert(tmp_path / "a", tmp_path / "a.h5")


def test_aedat4_cut_short_keeps_its_whole_packets(tmp_path):
    events = random_events()
    (tmp_path / "a").write_bytes(aedat4_file(events)[:-100])
    with pytest.warns(InputWarning, match="cut short"):
        assert_same(open_recording(tmp_path / "a").read(), events[:2500])


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(("chip", "packed"), [("DVS640", (640, 480, 11)), ("DVS1280x720SD", (1280, 720, 12))])
def test_aedat2_of_jaers_generic_sensors(tmp_path, chip, packed, named):
    events = random_events(size=packed[:2])
    (tmp_path / "a").write_bytes(aedat2_file(events, f"ch.unizh.ini.jaer.chip.retina.{chip}" * named, packed))
    recording = open_recording(tmp_path / "a")
    assert (recording.width, recording.height) == packed[:2]
    assert_same(recording.read(), events)


@pytest.mark.parametrize("chip", ["Davis346B", "SomeNewChip"])
def test_aedat2_whose_chip_does_not_explain_its_addresses(tmp_path, chip):
    events = random_events(size=(640, 480))
    (tmp_path / "a").write_bytes(aedat2_file(events, chip, (640, 480, 11)))
    with pytest.raises(InputError, match="--size"):
        open_recording(tmp_path / "a")
    assert_same(open_recording(tmp_path / "a", size="640x480").read(), events)


def aps_words(image, t, rolling):
    """A DAVIS scans its columns twice, and light lowers the second reading."""
    x, y = np.mgrid[:346, :260]
    address = 1 << 31 | y << 22 | x << 12
    reset = 1020 + x % 4
    scans = np.array([address | reset, address | 1 << 10 | reset - 4 * image[259 - y, x].astype(int)])
    addresses = (scans.swapaxes(0, 1) if rolling else scans).ravel()
    return np.column_stack([addresses, np.where(addresses >> 10 & 1, t, t - 500)]).astype(">u4").tobytes()


@pytest.mark.parametrize("rolling", [False, True])
def test_aedat2_frames_are_upright_and_whole(tmp_path, rolling):
    events, images = random_events(), np.random.default_rng(0).integers(0, 256, (4, 260, 346), np.uint8)
    scans = b"".join(aps_words(image, 300_000 + 1000 * i, rolling) for i, image in enumerate(images))
    (tmp_path / "a").write_bytes(aedat2_file(events) + scans[80_000:-80_000])
    recording = open_recording(tmp_path / "a")
    assert_same(recording.read(), events)
    assert recording.frames.t.tolist() == [301_000, 302_000]
    np.testing.assert_array_equal([recording.frames[0], recording.frames[1]], images[1:3])


@given(event_batches(start=st.sampled_from([0, 2**31 - 9])))
def test_aedat3(tmp_path_factory, events):
    path = tmp_path_factory.getbasetemp() / "three"
    path.write_bytes(aedat3_file(events, "DAVIS346B"))
    assert open_recording(path).width == 346
    assert_same(open_recording(path).read(), events)


@pytest.mark.parametrize(
    ("pixel", "expected"), [(np.uint8(99), 99), (np.float32(0.25), 64), (np.uint16(0x8001), 128)]
)
def test_aedat4_frames_are_the_cameras_own_at_any_depth(tmp_path, pixel, expected):
    dv = pytest.importorskip("dv_processing")
    config = dv.io.MonoCameraWriter.Config("camera")
    config.addEventStream((346, 260))
    for name in ("accumulated", "frames"):
        config.addFrameStream((346, 260), name)
    writer = dv.io.MonoCameraWriter(str(tmp_path / "a.aedat4"), config)
    writer.writeFrame(dv.Frame(5, np.full((260, 346), 11, np.uint8)), "accumulated")
    writer.writeFrame(dv.Frame(5, np.full((260, 346), pixel)), "frames")
    del writer
    frame = open_recording(tmp_path / "a.aedat4").frames[0]
    np.testing.assert_array_equal(frame, np.full((260, 346), expected))
