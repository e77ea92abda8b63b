from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image
from random_events import START, in_memory, random_events, save_events

import evseg
from evseg.core.recording import Timeline
from evseg.core.streams import SequentialStream
from evseg.core.windows import Window
from evseg.rendering import pictures
from evseg.rendering.captions import with_legend
from evseg.rendering.panels import Panels
from evseg.rendering.video import video_writer

SIZE = (201, 61)
RED, GREEN = (255, 0, 0), (0, 255, 0)


@pytest.fixture
def rich():
    events = random_events(size=SIZE)
    events = replace(events, label=events.x // 70, instance=events.y * 100, depth=1 + events.x / 100)
    t, images = START + np.array([100_000, 200_000]), np.ones((2, *SIZE[::-1]), np.uint8)
    frames = Timeline(t, images * np.uint8([[[50]], [[90]]]))
    return in_memory(events, SIZE, classes=("a", "б", "c"), masks=Timeline(t, images[:, :40]), frames=frames)


def test_events_are_drawn_where_they_are_with_the_latest_on_top():
    events = evseg.Events([2, 2, 0, 1], [1, 1, 0, 0], [0, 1, 2, 3], [0, 1, 0, 1], label=[1, 2, 0, 255])
    plain, labelled = (
        pictures.draw_events(events, 3, 2, colours) for colours in (None, [(0, 0, 0), RED, GREEN])
    )
    assert [tuple(plain[at]) for at in [(0, 0), (1, 2), (1, 0)]] == [*pictures.POLARITY, pictures.BACKDROP]
    assert [tuple(labelled[at]) for at in [(1, 2), (0, 0), (0, 1)]] == [
        GREEN,
        pictures.PLAIN,
        pictures.UNLABELLED,
    ]


def test_an_overlay_tints_and_outlines_regions_and_nothing_else():
    mask = np.zeros((8, 9), np.uint8)
    mask[1:6, 1:6], mask[7] = 1, 255
    picture = pictures.overlay(np.full((10, 9), 100, np.uint8), mask, [(0, 0, 0), RED])
    assert tuple(picture[1, 3]) == RED and 100 < picture[3, 3, 0] < 255 and picture[3, 3, 1] < 100
    assert (picture[6:] == 100).all() and (picture[:, 6:] == 100).all()


def test_a_legend_wraps_and_shows_every_colour():
    colours = [(255, 10 * n, 0) for n in range(19)]
    legend = tuple((f"class\nnumber {n}", colour) for n, colour in enumerate(colours))
    picture = with_legend(np.zeros((5, 300, 3), np.uint8), legend)
    assert picture.shape[1] == 300 and all((picture == colour).all(axis=2).sum() == 100 for colour in colours)


def test_video_of_an_odd_size_is_what_browsers_play_and_keeps_its_colours(tmp_path):
    path = tmp_path / "a: b.mp4"
    with video_writer(path, 50_000) as append:
        for _ in range(5):
            append(np.full((33, 47, 3), (200, 60, 30), np.uint8))
    with av.open(path.open("rb")) as file:
        codec, frames = file.streams.video[0].codec_context, list(file.decode())
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 48, 34)
    assert [frame.time for frame in frames] == pytest.approx([0, 0.05, 0.1, 0.15, 0.2])
    assert np.abs(frames[-1].to_ndarray(format="rgb24") - np.array([200, 60, 30])).max() <= 4
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_there_is_a_panel_for_all_that_is_known_and_none_shows_the_future(rich):
    panels = Panels(rich, rich.read())
    assert len(panels) == 6 and [name for name, _ in panels.legend()][2:5] == ["a", "б", "c"]
    shades = [
        panels.draw(Window(rich.read(0, 0), 0, START + t), 0)[4][-1, -1, 0] for t in (0, 150_000, 200_000)
    ]
    assert shades == [pictures.BACKDROP[0], 50, 90]


def test_a_sheet_is_the_same_from_a_table_and_from_a_stream(tmp_path, rich):
    events = rich.read()
    played = replace(
        rich, events=SequentialStream(lambda: (events[i : i + 170] for i in range(0, 3000, 170)))
    )
    first, second = (evseg.view(one, tmp_path / name) for one, name in [(rich, "a.png"), (played, "b.PNG")])
    assert np.array_equal(Image.open(first), Image.open(second))
    assert Image.open(first).width > 6 * SIZE[0]


def test_a_video_covers_the_range_asked_for(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = save_events(tmp_path / "walk.h5")
    assert cli("view", path, "--start", 0.1, "--end", 0.2, "--window-ms", 10).status == 0
    with av.open("walk.mp4") as video:
        assert sum(1 for _ in video.decode()) == 10
    assert "--overwrite" in cli("view", path).err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "a.gif"], ".mp4"),
        (["--show", "Depth"], "no depth"),
        (["--show", "mask"], "'masks'"),
        (["--start", 9], "range"),
    ],
)
def test_what_cannot_be_shown_is_named(cli, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    run = cli("view", save_events(tmp_path / "walk.h5"), *flags)
    assert run.status == 2 and cause in run.err and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(("channels", "dtype"), [((), "u2"), ((1,), "f4"), ((4,), "u1")])
def test_frames_of_other_types_are_shown(channels, dtype):
    frame = np.zeros((2, 2, *channels), dtype)
    frame[0] = {"u2": 1024, "f4": 1, "u1": 255}[dtype]
    assert pictures.as_rgb(frame).tolist() == [[[255] * 3] * 2, [[0] * 3] * 2]


def test_masks_of_another_size_are_named(tmp_path, rich):
    masks = Timeline(rich.masks.t, np.ones((2, 61, 100), np.uint8))
    with pytest.raises(evseg.InputError, match=r"masks have the shape \(61, 100\)"):
        evseg.view(replace(rich, masks=masks), tmp_path / "a.png")


def test_python_takes_the_reading_options(tmp_path):
    np.savez(tmp_path / "a.npz", **random_events().columns())
    sheet = evseg.view(tmp_path / "a.npz", tmp_path / "a.png", window_us=1e6, size="300x70", time_unit="us")
    assert Image.open(sheet).width == 300
