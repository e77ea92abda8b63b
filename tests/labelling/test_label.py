import re
from dataclasses import replace

import numpy as np
import pytest
from box_scene import COLOUR, FRAME_US, LENSES, MOUNT, START, colour_pose, film, iou, pose, rays, trace

import evseg
from evseg import Events, InputError
from evseg.core.capture import Trajectory
from evseg.core.errors import InputWarning
from evseg.core.streams import MemoryTable, SequentialStream
from evseg.formats.capture.calibration import RigCamera
from evseg.formats.capture.writer import CaptureWriter

pytestmark = pytest.mark.filterwarnings("error::evseg.core.errors.InputWarning")


@pytest.fixture
def run(tmp_path):
    def run(capture, **options):
        summary = evseg.label(capture, tmp_path / "out", overwrite=True, **options)
        return evseg.open_recording(tmp_path / "out/cam1.h5").read(), summary

    return run


def with_rig(capture, **changes):
    return replace(capture, event_cameras=(replace(capture.event_cameras[0], **changes),))


def with_events(capture, events):
    stream = MemoryTable(events) if isinstance(events, Events) else events
    return with_rig(capture, recording=replace(capture.event_cameras[0].recording, events=stream))


def score(scene, events):
    return np.mean([iou(scene.truth.label, events.label, number) for number in (1, 2)])


@pytest.mark.parametrize("lens", LENSES)
@pytest.mark.parametrize("poses", [True, False])
def test_labels_and_depths_match_exact_geometry(run, lens, poses):
    scene = film(lens)
    events, _ = run(scene.capture if poses else replace(scene.capture, trajectory=None))
    known = events.label != 255
    assert score(scene, events) > 0.96
    assert np.median(np.abs(events.depth / scene.truth.depth - 1)[known]) < 0.01
    assert (events.depth[~known] == 0).all()


def test_icp_works_but_makes_over_twice_the_errors(run):
    scene = film()
    by_icp, by_default = (score(scene, run(scene.capture, method=name)[0]) for name in ("icp", "3d"))
    assert by_icp > 0.6
    assert 1 - by_default < (1 - by_icp) / 2


@pytest.mark.parametrize("offset", [-10_000, 45_000])
def test_the_clock_offset_is_found_and_the_times_are_kept(run, offset):
    scene = film()
    events, summary = run(with_events(scene.capture, replace(scene.truth, t=scene.truth.t + offset)))
    assert summary.cameras[0].offset_us == pytest.approx(offset, abs=1500)
    assert score(scene, events) > 0.96
    np.testing.assert_array_equal(events.t, scene.truth.t + offset)


@pytest.mark.parametrize("frame", [0, 6])
def test_one_mask_is_carried_to_all_frames_without_poses(run, frame):
    scene = film()
    capture = replace(scene.capture, annotated=(frame,), masks={frame: scene.capture.masks[frame]})
    assert score(scene, run(replace(capture, trajectory=None))[0]) > 0.94


def test_what_no_annotated_frame_saw_is_unknown(run):
    scene = film()
    events, _ = run(replace(scene.capture, annotated=(0,)))
    truth, sample = scene.truth, np.arange(0, len(scene.truth), 7)
    points = rays(LENSES["radtan"])[truth.y, truth.x] * truth.depth[:, None]
    to_first = np.array([np.linalg.inv(colour_pose(START)) @ colour_pose(t) @ MOUNT for t in truth.t[sample]])
    x, y, z = (np.einsum("nij,nj->ni", to_first[:, :3, :3], points[sample]) + to_first[:, :3, 3]).T
    beyond = np.maximum(np.abs(300 * x / z) - 160, np.abs(300 * y / z) - 120)
    assert (beyond > 6).sum() > 100
    assert (events.label[sample][beyond > 6] == 255).mean() > 0.999
    assert (events.label[sample][beyond < -6] == 255).mean() < 0.03


def test_the_events_correct_a_calibration_that_is_slightly_off(run):
    scene = film()
    events, _ = run(with_rig(scene.capture, from_colour=pose((0.4, 0, 0.3)) @ np.linalg.inv(MOUNT)))
    assert score(scene, events) > 0.95


@pytest.mark.parametrize(
    ("speed", "annotated"), [(-0.3, tuple(range(11))), (-0.3, (5,)), (-0.8, tuple(range(11)))]
)
def test_an_object_that_moves_on_its_own_is_followed(run, speed, annotated):
    scene = film(sliding=speed)
    capture = replace(scene.capture, annotated=annotated)
    by_icp, by_default = (iou(scene.truth.label, run(capture, method=m)[0].label, 2) for m in ("icp", "3d"))
    assert by_default > max(by_icp, 0.9)


def test_a_distorted_colour_camera_is_straightened(run):
    scene, camera = film(), replace(COLOUR, distortion=(-0.25, 0.05, 0, 0))
    brightness, depth, masks = zip(*(trace(camera, colour_pose(t)) for t in scene.capture.t), strict=True)
    colour = [np.dstack([255 * grey] * 3).astype(np.uint8) for grey in brightness]
    capture = replace(scene.capture, camera=camera, colour=colour, depth=depth, masks=masks, trajectory=None)
    assert score(scene, run(capture)[0]) > 0.96


@pytest.mark.parametrize("method", ["3d", "icp"])
def test_every_event_is_written_once_however_it_is_chunked(run, method):
    scene = film()
    early, late = (replace(scene.truth[:500], t=np.full(500, START + t)) for t in (-9_000_000, 9_000_000))
    given = Events.concatenate([early, scene.truth, late])
    chunks = SequentialStream(lambda: (given[row : row + 777] for row in range(0, len(given), 777)))
    events, summary = run(with_events(scene.capture, chunks), method=method)
    for column in "xytp":
        np.testing.assert_array_equal(getattr(events, column), getattr(given, column))
    assert (events.label[:500] == 255).all() and (events.label[-500:] == 255).all()
    assert summary.cameras[0].events == len(given)
    np.testing.assert_array_equal(events.label[500:-500], run(scene.capture, method=method)[0].label)


def test_a_single_blank_frame_is_no_error(run):
    capture = film().capture
    blank = replace(capture, t=capture.t[:1], annotated=(0,), masks=[0 * capture.masks[0]], trajectory=None)
    blank = replace(blank, colour=[0 * capture.colour[0]])
    with pytest.warns(InputWarning, match="clock's offset"):
        results = [run(blank, method=method)[0] for method in ("3d", "icp")]
    for events in results:
        assert set(events.label[events.t < START + FRAME_US]) == {0, 255}


def test_one_frame_without_poses_gives_no_clock_offset(run):
    capture = film().capture
    images = {name: [getattr(capture, name)[4]] for name in ("colour", "depth", "masks")}
    with pytest.warns(InputWarning, match="clock's offset"):
        events, summary = run(replace(capture, t=capture.t[4:5], annotated=(0,), trajectory=None, **images))
    assert summary.cameras[0].offset_us is None
    assert {1, 2} < set(events.label)


@pytest.mark.parametrize("fault", ["inverted", "partial"])
def test_unusable_poses_are_replaced_with_a_warning(run, fault):
    scene = film()
    t, poses = scene.capture.trajectory.t, scene.capture.trajectory.poses
    faulty = Trajectory(t, np.linalg.inv(poses)) if fault == "inverted" else Trajectory(t[:4], poses[:4])
    with pytest.warns(InputWarning, match="poses.txt"):
        events, _ = run(replace(scene.capture, trajectory=faulty))
    assert score(scene, events) > 0.96


@pytest.mark.parametrize(
    ("extrinsics", "cause"),
    [
        (pose((0, 180, 0)), "out of cam1's view"),
        (pose(shift=(-100, 0, 0)), "metres"),
        (pose(shift=(0, 0, 30)), "metres"),
        (MOUNT, "extrinsics inverted"),
    ],
)
def test_wrong_extrinsics_stop_with_the_cause(run, tmp_path, extrinsics, cause):
    with pytest.raises(InputError, match=cause):
        run(with_rig(film().capture, from_colour=extrinsics))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("poses", [True, False])
def test_depth_in_fifths_of_a_millimetre_stops(run, poses):
    capture = film().capture
    capture = replace(capture, depth=[5 * depth for depth in capture.depth])
    with pytest.raises(InputError, match="millimetres"):
        run(capture if poses else replace(capture, trajectory=None))


def test_the_report_points_at_the_wrong_mask_and_the_bare_frames(run, tmp_path):
    capture = film().capture
    masks = [
        np.roll(mask, (7, 7), (0, 1)) if frame == 6 else mask for frame, mask in enumerate(capture.masks)
    ]
    classes = ("table", "<b>cup</b>", "box")
    run(replace(capture, masks=masks, classes=classes))
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert re.search(r"Masks to check.*?<td>(\d+)", page, re.S)[1] == "000006"
    assert "&lt;b&gt;cup" in page and "<b>cup" not in page

    run(replace(capture, annotated=(0,)))
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert int(re.search(r"Frames to annotate.*?<td>(\d+)", page, re.S)[1]) >= 8


@pytest.mark.parametrize(("method", "used"), [("icp", ["000000"]), ("3d", ["000000", "000010"])])
def test_the_report_blames_only_masks_that_were_used(run, tmp_path, method, used):
    scene = film()
    before_the_last_frame = scene.truth.between(None, scene.capture.t[10])
    run(replace(with_events(scene.capture, before_the_last_frame), annotated=(0, 10)), method=method)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert sorted(re.findall(r"<td>(\d{6})<", page.partition("Masks to check")[2])) == used


def test_the_command_labels_a_folder_and_guards_earlier_work(cli, tmp_path):
    scene, folder, out = film(), tmp_path / "capture", tmp_path / "out"
    capture, rig = scene.capture, scene.capture.event_cameras[0]
    with CaptureWriter(
        folder, [RigCamera("cam0", COLOUR), RigCamera("cam1", rig.camera, rig.from_colour)]
    ) as writer:
        for frame, t in enumerate(capture.t):
            writer.add_frame(t, capture.colour[frame], capture.depth[frame], capture.masks[frame])
        writer.add_events("cam1", scene.truth)

    assert "clock offset" in cli("label", folder, "-o", out).out
    assert score(scene, evseg.open_recording(out / "cam1.h5").read()) > 0.96
    for arguments, cause in [
        (("-o", out), "already exists"),
        (("-o", folder / "events", "--overwrite"), "own events"),
        (("-o", tmp_path / "new", "--method", "ipc"), "icp"),
    ]:
        result = cli("label", folder, *arguments)
        assert result.status == 2 and cause in result.err
