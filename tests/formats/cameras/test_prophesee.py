import re
from functools import partial

import numpy as np
import pytest
from event_files import (
    assert_same,
    dat_file,
    event_batches,
    evt2_file,
    evt3_file,
    evt3_words,
    evt21_file,
    random_events,
)
from hypothesis import given
from hypothesis import strategies as st

from evseg import Events, InputError, open_recording
from evseg.core.errors import InputWarning
from evseg.formats.cameras.evt import Evt3Decoder
from evseg.formats.cameras.raw_writer import write_raw

# Each writer, and the time at which its clock rolls over.
WRITERS = {
    "evt2": (evt2_file, 2**34),
    "evt3": (evt3_file, 2**24),
    "evt21": (evt21_file, 2**34),
    "evt21 legacy": (partial(evt21_file, legacy=True), 2**34),
    "evt21 unstated": (partial(evt21_file, stated=False), 2**34),
    "evt21 legacy unstated": (partial(evt21_file, legacy=True, stated=False), 2**34),
    "dat": (dat_file, 2**32),
}


@pytest.mark.parametrize("name", WRITERS)
@given(data=st.data())
def test_events_come_back_across_a_roll_over(tmp_path_factory, name, data):
    write, period = WRITERS[name]
    events = data.draw(event_batches(start=st.integers(period - 10**6, period - 1) | st.integers(0, 10**6)))
    path = tmp_path_factory.getbasetemp() / "a.raw"
    path.write_bytes(write(events))
    recording = open_recording(path)
    assert (recording.width, recording.height) == (346, 260)
    assert_same(recording.read(), events)
    assert_same(Events.concatenate(list(recording)), events)


@pytest.mark.parametrize("name", WRITERS)
def test_the_format_is_told_by_content(tmp_path, name):
    events = random_events(100)
    (tmp_path / "any name").write_bytes(WRITERS[name][0](events))
    assert_same(open_recording(tmp_path / "any name").read(), events)


@given(event_batches(), st.integers(0, 200))
def test_evt3_blocks_may_end_anywhere(events, cut):
    words, decode = np.frombuffer(evt3_words(events), "<u2"), Evt3Decoder()
    assert_same(Events.concatenate([decode(words[:cut]), decode(words[cut:])]), events)


def test_more_events_than_words():
    words = np.frombuffer(np.array([0x8001, 0x0005, 0x3800, *[0x4FFF] * 20], "<u2").tobytes(), "<u2")
    events = Evt3Decoder().decode_all([words[:5], words[5:]], len(words))
    assert_same(events, Events(np.arange(240), [5] * 240, [4096] * 240, [1] * 240))


def test_a_step_back_across_the_roll_over_is_not_a_second_one(tmp_path):
    events = Events([1, 2, 3, 4], [1] * 4, 2**24 + np.array([-9, 2, -1, 5]), [1] * 4)
    (tmp_path / "a.raw").write_bytes(evt3_file(events))
    assert_same(open_recording(tmp_path / "a.raw").read(), events[np.array([0, 2, 1, 3])])


@given(event_batches(start=st.sampled_from([0, -5, 2**24 - 3, 10**9, 17 * 10**14]), longest_pause=10**9))
def test_written_evt3_comes_back(tmp_path_factory, events):
    path = tmp_path_factory.getbasetemp() / "written.raw"
    write_raw(path, 346, 260, filter(len, [events[:3], events[3:]]))
    assert_same(open_recording(path).read(), events)


def test_another_decoder_reads_written_evt3(tmp_path):
    events = random_events(300, start=10**9, span=10**10)
    write_raw(tmp_path / "a.raw", 346, 260, [events])
    theirs = pytest.importorskip("evt3").decode_file(str(tmp_path / "a.raw"))
    assert_same(Events(theirs.x, theirs.y, theirs.timestamp, theirs.polarity), events)


@pytest.mark.parametrize(
    ("line", "size"),
    [
        ("plugin_name hal_plugin_gen31_fx3", (640, 480)),
        ("plugin_name hal_plugin_imx636_evk4", (1280, 720)),
        ("sensor_name GenX320", (320, 320)),
        ("sensor_generation 4.1", (1280, 720)),
        ("sensor_generation 320.0", (320, 320)),
        ("system_ID 21", (640, 480)),
        ("plugin_name silky_common_plugin\n% generation 4.2", (1280, 720)),
        ("plugin_name hal_plugin_imx637_evk3\n% sensor_generation 4.2", (640, 512)),
        ("date 2024\n%\n% format EVT3; height=480; width=640", (640, 480)),
    ],
)
def test_the_header_names_the_sensor(tmp_path, line, size):
    (tmp_path / "a.raw").write_bytes(f"% evt 3.0\n% {line}\n".encode() + evt3_words(random_events(9)))
    recording = open_recording(tmp_path / "a.raw")
    assert (recording.width, recording.height) == size


@pytest.mark.parametrize("header", [b"", b"% plugin_name hal_plugin_gen31_evk3\n"])
@pytest.mark.parametrize("write", [evt2_file, evt21_file, lambda e: evt21_file(e, legacy=True), evt3_file])
def test_the_words_show_an_encoding_that_the_header_omits(tmp_path, write, header):
    events = random_events()
    (tmp_path / "a.raw").write_bytes(header + re.sub(rb"^(% [ -~]+\n)+", b"", write(events)))
    assert_same(open_recording(tmp_path / "a.raw").read(), events)


def test_an_option_names_an_encoding_that_the_words_do_not_show(cli, tmp_path):
    (tmp_path / "a.raw").write_bytes(b"\x00\xb0" * 999 + evt3_words(random_events()))
    assert "--raw-encoding" in cli("info", tmp_path / "a.raw").err
    assert cli("convert", tmp_path / "a.raw", tmp_path / "a.h5", "--raw-encoding", "EVT3").status == 0
    assert_same(open_recording(tmp_path / "a.h5").read(), random_events())


def test_evt3_events_wait_for_their_row_and_column():
    words = np.array([0x8001, 0x2007, 0x3000, 0x4003, 0x0006, 0x2008], "<u2")
    assert_same(Evt3Decoder()(words), Events([8], [6], [4096], [0]))
    assert_same(Evt3Decoder()(words[[0, 4, 3, 5]]), Events([8], [6], [4096], [0]))


@pytest.mark.parametrize(
    ("write", "shift"), [(evt2_file, 4096 * 900 + 64), (evt21_file, 4096 * 900 + 64), (evt3_file, 4096 * 899)]
)
def test_metavisions_clock_starts_at_the_first_time_word(tmp_path, write, shift):
    events = Events([1, 2], [3, 4], 4096 * 900 + np.array([70, 9000]), [0, 1])
    (tmp_path / "a.raw").write_bytes(write(events))
    assert open_recording(tmp_path / "a.raw").read().t.tolist() == events.t.tolist()
    assert open_recording(tmp_path / "a.raw", clock="metavision").read().t.tolist() == list(events.t - shift)


def test_data_that_starts_like_a_header_line(tmp_path):
    events = Events([7], [1], [0xB25 << 12 | 10], [1])  # "%", then a line end.
    (tmp_path / "a.raw").write_bytes(b"% evt 3.0\n% geometry 346x260\n" + evt3_words(events))
    assert_same(open_recording(tmp_path / "a.raw").read(), events)


@pytest.mark.parametrize("write", [evt2_file, evt21_file, dat_file])
def test_a_file_cut_in_a_word(tmp_path, write):
    events = random_events(50)
    (tmp_path / "a").write_bytes(write(events)[:-1])
    with pytest.warns(InputWarning, match="cut short at byte"):
        assert_same(open_recording(tmp_path / "a").read(), events[:-1])


def test_zeros_left_by_a_power_cut_are_not_events(tmp_path):
    events = Events([1, 2], [3, 4], [5, 6], [0, 1])
    (tmp_path / "a").write_bytes(evt2_file(events) + bytes(10**6))
    with pytest.warns(InputWarning, match="cut short"):
        assert_same(open_recording(tmp_path / "a").read(), events)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"% format HISTO3D\n\0\0", "HISTO3D.*metavision_file_to_dat"),
        (b"% evt 3.0\n% geometry 99999x5\n\0\0", "from 1 to 8192"),
        (b"% evt 3.0\n% geometry 64x48\n", "holds no events"),
        (b"% Version 2\n\x0e\x08", "not a DAT file of events"),
        (b"% a very long header line\n" * 700_000, "longer than 16 MiB"),
    ],
    ids=range(5),
)
def test_refusals(tmp_path, content, message):
    (tmp_path / "a.raw").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_recording(tmp_path / "a.raw").read()
