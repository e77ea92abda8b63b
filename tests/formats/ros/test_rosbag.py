import shutil

import pytest
from event_files import assert_same, random_events, write_bag

from evseg import Events, InputError, open_recording
from evseg.core.errors import InputWarning

CONTAINERS = ("ros1", "SQLITE3", "MCAP")


def data_file(bag):
    return bag if bag.is_file() else next(path for path in bag.iterdir() if path.suffix != ".yaml")


@pytest.mark.parametrize("container", ["ros1", "MCAP"])
@pytest.mark.parametrize("encoding", ["dvs_msgs", "evt3", "libcaer", "libcaer_cmp", "mono"])
def test_every_encoding_across_its_roll_over(tmp_path, container, encoding):
    events = random_events(301, start=(2**24 if encoding == "evt3" else 2**31 * 800_000) - 100_000)
    recording = open_recording(write_bag(tmp_path / "bag", container, encoding, {"/events": events}))
    assert (recording.width, recording.height) == (346, 260)
    assert_same(recording.read(), events)


@pytest.mark.parametrize(
    ("container", "compression"),
    [("ros1", "BZ2"), ("ros1", "LZ4"), ("MCAP", "STORAGE"), ("SQLITE3", "MESSAGE")],
)
def test_compression(tmp_path, container, compression):
    events = random_events(900)
    bag = write_bag(tmp_path / "bag", container, "mono", {"/events": events}, compression)
    assert_same(open_recording(bag).read(), events)


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_topic_is_chosen(tmp_path, container):
    topics = {"/left": random_events(200), "/right": random_events(200, seed=1)}
    bag = write_bag(tmp_path / "bag", container, "mono", topics)
    with pytest.raises(InputError, match="--topic from: /left, /right"):
        open_recording(bag)
    assert_same(open_recording(data_file(bag), topic="right").read(), topics["/right"])


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_crash_leaves_the_earlier_events(tmp_path, container):
    events = random_events(20_000)
    bag = write_bag(tmp_path / "bag", container, "mono", {"/events": events})
    data_file(bag).write_bytes(data_file(bag).read_bytes()[: data_file(bag).stat().st_size // 2])
    if bag.is_dir():
        (bag / "metadata.yaml").unlink()
    with pytest.warns(InputWarning, match="cut short"):
        found = open_recording(bag).read()
    assert len(found) > 5000
    assert_same(found, events[: len(found)])


def test_a_bag_split_into_files(tmp_path):
    parts = [random_events(50, start=number * 200_000) for number in range(3)]
    (tmp_path / "run").mkdir()
    for number, events in zip((0, 2, 10), parts, strict=True):
        bag = write_bag(tmp_path / str(number), "SQLITE3", "mono", {"/events": events})
        shutil.move(data_file(bag), tmp_path / "run" / f"run_{number}.db3")
    assert_same(open_recording(tmp_path / "run").read(), Events.concatenate(parts))


def test_a_bag_of_compressed_files_is_named(cli, tmp_path):
    bag = write_bag(tmp_path / "bag", "SQLITE3", "mono", {"/events": random_events(9)}, "FILE")
    assert "zstd -d" in cli("info", bag).err


def test_an_unknown_encoding_is_named(tmp_path):
    bag = write_bag(tmp_path / "bag", "ros1", "trigger", {"/events": random_events(9)})
    with pytest.raises(InputError, match="'trigger'"):
        open_recording(bag).read()
