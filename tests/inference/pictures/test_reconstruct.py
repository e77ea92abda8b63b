from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from random_events import SIZE, START, in_memory, random_events, save_events
from small_models import small_model

import evseg
from evseg.core.events import Events
from evseg.core.recording import Timeline
from evseg.core.streams import SequentialStream
from evseg.core.windows import cut_windows
from evseg.evaluation.clips import _read_clips
from evseg.inference.pace import PicturePacer
from evseg.inference.pictures.reconstructor import PictureSeeker, Reconstructor, reconstructed_frames
from evseg.simulation.motion.simulate import scene_recording


@pytest.fixture(scope="module")
def scene():
    return scene_recording(np.random.default_rng(5), 97, 63, 0.5, place="room", style="turning")


@pytest.fixture(scope="module")
def reconstructor():
    return Reconstructor()


def test_the_three_outputs_hold_the_same_pictures(cli, tmp_path):
    events = random_events()
    source = save_events(tmp_path / "in.h5", events)
    for name in ("out.h5", "out.MP4", "out"):
        assert cli("reconstruct", source, "-o", tmp_path / name).out.startswith("Wrote 7 pictures")
    stored = evseg.open_recording(tmp_path / "out.h5")
    assert all(np.array_equal(stored.read().columns()[name], events.columns()[name]) for name in "xytp")
    times = START + 50_000 * np.arange(1, 8)
    assert np.array_equal(stored.frames.t, times)
    assert np.array_equal(np.loadtxt(tmp_path / "out/timestamps.txt"), times)
    pngs = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted(tmp_path.glob("out/*.png"))]
    assert np.array_equal(pngs, [stored.frames[index] for index in range(7)])
    assert pngs[0].shape == SIZE[::-1]
    with av.open(str(tmp_path / "out.MP4")) as video:
        assert len(list(video.decode())) == 7


def test_a_stored_copy_keeps_labels_and_masks(scene, tmp_path):
    evseg.reconstruct(scene, tmp_path / "out.h5", window_us=100_000)
    copy = evseg.open_recording(tmp_path / "out.h5")
    assert (copy.classes, len(copy.frames)) == (scene.classes, 5)
    assert np.array_equal(copy.read().label, scene.read().label)
    assert np.array_equal(copy.instance_masks[3], scene.instance_masks[3])


def test_refusals_name_a_remedy(cli, tmp_path):
    source = save_events(tmp_path / "in.h5")
    cases = [
        (["reconstruct", source, "-o", tmp_path / "a.png"], "folder for PNGs"),
        (["reconstruct", source, "-o", source, "--overwrite"], "Choose another output"),
        (["reconstruct", source, "-o", tmp_path / "a.mp4", "--model", "motion"], "evseg segment"),
        (["segment", source, "-o", tmp_path / "a", "--model", "picture"], "evseg reconstruct"),
        (["evaluate", source, "--model", "picture"], "evseg reconstruct"),
        (["train", source, "-o", tmp_path / "a", "--recipe", "picture"], "simulated:motion"),
    ]
    for arguments, remedy in cases:
        result = cli(*arguments)
        assert result.status == 2 and remedy in result.err, arguments
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [source]


@pytest.mark.parametrize("size", [(1, 1), (7, 3), (1279, 719)])
def test_a_short_file_of_any_size_gives_a_picture(size):
    [(t, picture)] = reconstructed_frames(in_memory(random_events(500, 40_000, size), size))
    assert (t, picture.shape, picture.dtype) == (START + 50_000, size[::-1], np.uint8)


def test_pictures_resemble_the_scene_more_than_summed_events_do(scene):
    *_, (_, picture) = reconstructed_frames(scene)
    events, summed = scene.read(), np.zeros(picture.shape)
    np.add.at(summed, (events.y, events.x), 2.0 * events.p - 1)
    ours, plain = (np.corrcoef(one.ravel(), scene.frames[9].ravel())[0, 1] for one in (picture, summed))
    assert ours > max(plain, 0.6)


def test_a_picture_holds_through_an_hour_of_silence(scene):
    events = scene.read()
    late = replace(events[-1:], t=events.t[-1:] + 3_600_000_000)
    recording = in_memory(Events.concatenate([events, late]), (scene.width, scene.height))
    pictures = [picture for _, picture in reconstructed_frames(recording, window_us=500_000)]
    assert np.corrcoef(pictures[0].ravel(), pictures[-2].ravel())[0, 1] > 0.9


def test_a_picture_holds_through_noise(scene):
    size = scene.width, scene.height
    noise = random_events(20 * scene.width * scene.height, 20_000_000, size)
    events = Events.concatenate([scene.read(), replace(noise, t=noise.t - START + 500_000)])
    pictures = [picture.ravel() for _, picture in reconstructed_frames(in_memory(events, size))]
    stopped, settled = np.corrcoef([pictures[9], pictures[50], pictures[-1]])[2, :2]
    assert stopped > 0.8 and settled > 0.98


@pytest.mark.parametrize("window_us", [2000, 50_000, 250_000])
def test_the_state_reads_each_event_once(scene, window_us):
    pacer, read, passes, seen = PicturePacer(scene.width, scene.height), [0], 0, 0
    for window in cut_windows(scene, window_us):
        segments = pacer.segments(window)
        events = sum(len(part.events) for segment in segments for part in segment.windows)
        read.append(read[-segments[0].span] + events)
        passes, seen = passes + len(segments), seen + len(window.events)
        assert read[-1] == seen
    assert passes <= 1.25 * len(read) + 5


def test_seeking_gives_what_streaming_gives(scene, reconstructor):
    events = scene.read()
    chunks = SequentialStream(lambda: (events[i : i + 999] for i in range(0, len(events), 999)))
    seeker, streamed = (
        PictureSeeker(replace(scene, events=chunks), reconstructor),
        list(reconstructor.run(scene)),
    )
    for index in (2, 2, 7, 1):
        assert np.array_equal(seeker(streamed[index].window.end), streamed[index].image)
    assert seeker(10**9).shape == seeker(-5).shape == (scene.height, scene.width)


def test_a_model_that_reads_frames_takes_pictures_where_there_are_none(scene):
    model, bare = small_model("unet"), replace(scene, frames=None)
    times, pictures = zip(*reconstructed_frames(bare), strict=True)
    framed = replace(scene, frames=Timeline(np.array(times), pictures))
    segmenter = evseg.Segmenter(model)
    for ours, expected in zip(segmenter.run(bare), segmenter.run(framed), strict=True):
        assert np.array_equal(ours.frame, expected.frame) and np.array_equal(ours.mask, expected.mask)
    [clip] = _read_clips(model, [bare], [(0, 4)])
    assert np.array_equal(clip.frames[0][..., 0], PictureSeeker(bare)(int(scene.masks.t[4])))


def test_view_and_the_overlay_show_pictures(scene, tmp_path):
    *_, (_, picture) = reconstructed_frames(scene)
    *_, result = evseg.Segmenter(small_model("kwyaf-lite"), pictures=True).run(scene)
    assert np.array_equal(result.frame[..., 0], picture)
    bare = replace(scene, masks=None, instance_masks=None)
    sheet = cv2.imread(str(evseg.view(bare, tmp_path / "sheet.png", show="pictures")), cv2.IMREAD_GRAYSCALE)
    enlarged = picture.repeat(3, 0).repeat(3, 1)
    assert cv2.matchTemplate(sheet, enlarged, cv2.TM_CCOEFF_NORMED).max() > 0.99
