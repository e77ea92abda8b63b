import pickle

import aedat
import numpy as np
import pytest
from event_files import assert_same

from evseg import Events, open_recording

FACTS = {
    "recordings/sparklers_evt2.raw": (640, 480, 521_252, 185_861, 913716224, 913812095),
    "recordings/street_evt3.raw": (1280, 720, 219_596, 115_532, 11718656, 11727457),
    "recordings/car_td.dat": (54, 61, 4_407, 1_671, 0, 99937),
    "recordings/room_davis346.aedat4": (346, 260, 117_667, 72_363, 1633953690975950, 1633953691105949),
    "recordings/boxes_davis240.aedat": (240, 180, 162_771, 82_944, 294976755, 297049406),
    "recordings/slider_depth.txt": (240, 180, 50_000, 21_147, 3811, 174156),
    "recordings/ros1_evt3.bag": (640, 480, 343_474, 125_183, 7139845, 9218023),
    "recordings/ros2_evt3": (640, 480, 343_474, 125_183, 7139845, 9218023),
}


@pytest.mark.filterwarnings("ignore:.*size is not stated")
@pytest.mark.parametrize("name", FACTS)
def test_a_real_file_gives_its_published_values(real_data, name):
    recording = pickle.loads(pickle.dumps(open_recording(real_data / name)))
    events = recording.read()
    assert (recording.width, recording.height, len(events), events.p.sum(), *events.t[[0, -1]]) == FACTS[name]
    assert_same(Events.concatenate(list(recording)), events)


def test_mcap_with_an_empty_storage_id(real_data):
    recording = open_recording(real_data / "recordings/ros2_mcap_libcaer")
    events = recording.read()
    assert (recording.width, recording.height, len(events), events.p.sum()) == (346, 260, 571_266, 211_043)
    assert np.ptp(events.t) == pytest.approx(1e6, abs=500)


def test_domel_counts_pixels_from_one(real_data):
    recording = open_recording(real_data / "domel/DOMEL_Seq04.mat")
    events = recording.read()
    assert (recording.width, recording.height, len(events), events.x.min()) == (346, 260, 184_169, 0)
    assert recording.classes == ("background", "moving")
    assert events.label.mean() == pytest.approx(0.202, abs=0.001)


def test_evt3_equals_the_evt3_package(real_data):
    path = real_data / "recordings/street_evt3.raw"
    theirs = pytest.importorskip("evt3").decode_file(str(path))
    assert_same(open_recording(path).read(), Events(theirs.x, theirs.y, theirs.timestamp, theirs.polarity))


def test_aedat4_equals_the_aedat_package(real_data):
    path = real_data / "recordings/room_davis346.aedat4"
    packets, recording = list(aedat.Decoder(path)), open_recording(path)
    theirs = np.concatenate([packet["events"] for packet in packets if "events" in packet])
    assert_same(recording.read(), Events(*(theirs[name] for name in ("x", "y", "t", "on"))))
    frames = [packet["frame"] for packet in packets if "frame" in packet]
    assert recording.frames.t.tolist() == [frame["t"] for frame in frames]
    for index, frame in enumerate(frames):
        np.testing.assert_array_equal(recording.frames[index], frame["pixels"])
