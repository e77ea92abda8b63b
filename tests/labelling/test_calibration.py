from dataclasses import replace

import cv2
import numpy as np
import pytest
from box_scene import COLOUR, MOUNT, START, film, iou, pose
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from shelf_views import read_shelf

import evseg
from evseg import Events, InputError
from evseg.core.capture import Capture, EventCamera, Trajectory
from evseg.core.errors import InputWarning
from evseg.core.geometry.cameras import Camera, project
from evseg.core.geometry.poses import PoseSpline
from evseg.core.recording import Recording
from evseg.core.streams import MemoryTable
from evseg.formats.capture.calibration import RigCamera, read_calibration
from evseg.formats.capture.folder import open_capture
from evseg.formats.capture.writer import CaptureWriter
from evseg.labelling.calibration.gradients import Gradients
from evseg.labelling.calibration.probes import _above_noise
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.motion.bodies import Body
from evseg.labelling.rays.virtual_camera import VirtualCamera, render_step
from evseg.labelling.steps import Step
from evseg.labelling.surfaces.keyframes import KeyframeMap
from evseg.simulation.sensor import Exposure, Sensor, SensorSettings

pytestmark = pytest.mark.filterwarnings("error::evseg.core.errors.InputWarning")
EXACT = np.linalg.inv(MOUNT)


def edited(events=None, **changes):
    capture = film().capture
    rig = capture.event_cameras[0]
    recording = rig.recording if events is None else replace(rig.recording, events=MemoryTable(events))
    return replace(capture, event_cameras=(replace(rig, recording=recording, **changes),))


def late(offset):
    return replace(film().truth, t=film().truth.t + offset)


def score(path, scored=slice(None)):
    label = evseg.open_recording(path).read().label[scored]
    return np.mean([iou(film().truth.label, label, number) for number in (1, 2)])


def degrees_from_exact(from_colour):
    return np.degrees(Rotation.from_matrix((from_colour @ MOUNT)[:3, :3]).magnitude())


@pytest.mark.parametrize(
    ("error", "offset", "poses"),
    [
        (pose((0, 1, 0)), 0, True),
        (pose((2, -1, 2), (0.006, -0.006, 0.005)), 500_000, True),
        (pose((0, 0, -3), (0, 0, 0.01)), -500_000, False),
        (pose(), 1_100_000, False),
    ],
)
def test_the_extrinsics_and_the_clock_are_corrected_together(tmp_path, error, offset, poses):
    capture = edited(late(offset), from_colour=error @ EXACT)
    (camera,) = evseg.label(capture if poses else replace(capture, trajectory=None), tmp_path).cameras
    assert score(tmp_path / "cam1.h5") > 0.95
    assert camera.offset_us == pytest.approx(offset, abs=3000)
    assert degrees_from_exact(camera.rig.from_colour) < 0.5


@pytest.mark.parametrize(
    ("scene", "error"),
    [
        ({"seed": 11, "trajectory": "rotary", "objects": 2}, pose((1, 0, 0))),
        ({"seed": 202, "speed": 0.02}, pose((-2.4, 0.4, 1.4), (0.004, -0.001, -0.005))),
    ],
    ids=["a turn looks like a shift", "an offset looks like a roll"],
)
def test_a_fit_does_not_slide_along_what_the_scene_cannot_show(tmp_path, scene, error):
    evseg.simulate("tabletop", tmp_path / "data", scenes=0, captures=1, duration=0.8, workers=1, **scene)
    capture = open_capture(tmp_path / "data/captures/000000")
    rigs = tuple(replace(rig, from_colour=error @ rig.from_colour) for rig in capture.event_cameras)
    for camera in evseg.label(replace(capture, event_cameras=rigs), tmp_path / "out").cameras:
        assert abs(camera.offset_us) < 10_000 and camera.calibration.metres < 0.02
        truth = evseg.open_recording(tmp_path / f"data/truth/000000/{camera.rig.name}.h5").read().label
        label = evseg.open_recording(tmp_path / f"out/{camera.rig.name}.h5").read().label
        assert np.mean([iou(truth, label, number) for number in np.unique(truth)[1:]]) > 0.94


def test_an_exact_rig_stays_as_given_in_a_storm_of_noise(tmp_path):
    rng, truth = np.random.default_rng(0), film().truth
    pixels = np.append(rng.integers(0, 160 * 120, 2 * len(truth)), rng.choice([77, 9000], len(truth)))
    t = rng.integers(truth.t[0], truth.t[-1], len(pixels))
    events = Events.concatenate([truth, Events(pixels % 160, pixels // 160, t, t % 2)])
    order = np.argsort(events.t, kind="stable")
    (camera,) = evseg.label(edited(events[order]), tmp_path).cameras
    np.testing.assert_allclose(camera.rig.from_colour, EXACT, atol=1e-12)
    assert score(tmp_path / "cam1.h5", order < len(truth)) > 0.95


def at_rest(poses=None):
    """Every frame is the same, and the events are noise."""
    rng, capture = np.random.default_rng(0), film().capture
    t = np.sort(rng.integers(START, capture.t[-1], 5000))
    noise = Events(rng.integers(0, 160, 5000), rng.integers(0, 120, 5000), t, t % 2)
    images = {name: [getattr(capture, name)[5]] * 11 for name in ("colour", "depth", "masks")}
    trajectory = poses and Trajectory(capture.t, capture.trajectory.poses[5] @ np.array(poses))
    return replace(edited(noise), trajectory=trajectory, **images)


def test_a_camera_at_rest_is_labelled_with_a_warning(tmp_path):
    with pytest.warns(InputWarning, match="no outline moves"):
        (camera,) = evseg.label(at_rest(), tmp_path).cameras
    assert camera.offset_us is None and camera.counts[1] > 0


@pytest.mark.parametrize("polarity", [lambda p: 1 - p, np.ones_like, np.random.default_rng(0).permutation])
def test_a_sound_rig_is_corrected_whatever_its_polarity_means(tmp_path, polarity):
    events = late(200_000)
    evseg.label(edited(replace(events, p=polarity(events.p)), from_colour=pose((2, 0, 1)) @ EXACT), tmp_path)
    assert score(tmp_path / "cam1.h5") > 0.95


def test_a_creeping_camera_is_not_taken_as_given_when_no_event_agrees(tmp_path):
    with pytest.raises(InputError, match="moves too little"):
        evseg.label(at_rest([pose(shift=(0.0007 * i, 0, 0)) for i in range(11)]), tmp_path / "a")


def test_blank_frames_leave_the_correction_to_the_contours(tmp_path):
    capture = edited(late(200_000), from_colour=pose((2, 0, 1)) @ EXACT)
    evseg.label(replace(capture, colour=[np.full_like(one, 90) for one in capture.colour]), tmp_path)
    assert score(tmp_path / "cam1.h5") > 0.95


def test_a_rig_is_corrected_on_a_real_frame_whose_masks_are_ragged(real_data, tmp_path):
    """The rig only turns, so a homography gives each view exactly. The events are simulated, with noise."""
    shelf, lens = read_shelf(real_data / "shelf-rgbd"), Camera(346, 260, 380, 380, 173, 130)
    colour = cv2.imread(str(real_data / "shelf-rgbd/frame-000000.color.png"))[..., ::-1].copy()
    depth = np.divide(1, shelf.inv_depth[0], np.zeros((480, 640), np.float32), where=shelf.inv_depth[0] > 0)

    def turn(t):
        return pose((2 * np.sin(t / 1.3e5), 3 * np.sin(t / 1.1e5 + 1), 6 * np.sin(t / 2e5)))

    def seen(image, camera, t, flags=cv2.INTER_NEAREST):
        homography = camera.matrix @ turn(t)[:3, :3].T @ np.linalg.inv(shelf.camera.matrix)
        size = camera.width, camera.height
        return cv2.warpPerspective(image, homography, size, flags=flags, borderMode=cv2.BORDER_REFLECT)

    light = cv2.GaussianBlur(np.float32((colour / 255) ** 2.2 @ (0.5, 0.3, 0.2)), (0, 0), 0.8)
    sensor = Sensor(SensorSettings(0.3, noise_hz=2), 346, 260, np.random.default_rng(0))
    views = ((t + 200_000, seen(light, lens, t, cv2.INTER_LINEAR)) for t in range(0, 400_001, 4000))
    events = Events.concatenate([sensor.observe(Exposure(*view, None, np.uint8(view[1]))) for view in views])
    times, recording = np.arange(0, 400_001, 40_000), Recording(tmp_path / "a", 346, 260, MemoryTable(events))
    images = [[seen(one, shelf.camera, t) for t in times] for one in (colour, depth, shelf.masks[0])]
    rig = EventCamera("cam1", lens, pose((2, -1, 1), (0.005, 0, 0.005)), recording)
    poses = Trajectory(times, np.array([turn(t) for t in times]))
    capture = Capture(tmp_path / "shelf", shelf.camera, times, *images, tuple(range(11)), (rig,), poses)
    (camera,) = evseg.label(capture, tmp_path / "out").cameras
    assert camera.offset_us == pytest.approx(200_000, abs=3000)
    np.testing.assert_allclose(camera.rig.from_colour, np.eye(4), atol=0.003)


def test_a_real_camera_that_rests_under_flickering_light_is_not_refused(real_data, tmp_path):
    recording = evseg.open_recording(real_data / "recordings/room_davis346.aedat4")
    camera, mask = Camera(346, 260, 300, 300, 173, 130), np.zeros((260, 346), np.uint8)
    mask[27:138, 80:176] = 1  # A monitor.
    colour = [np.dstack([recording.frames[i]] * 3) for i in range(3)]
    rig, depth = EventCamera("cam1", camera, np.eye(4), recording), [np.float32(2 - 0.1 * mask)] * 3
    with pytest.warns(InputWarning, match="no outline moves"):
        evseg.label(
            Capture(
                tmp_path / "room", camera, recording.frames.t, colour, depth, [mask] * 3, (0, 1, 2), (rig,)
            ),
            tmp_path / "out",
        )


def test_the_frames_gradients_predict_the_polarity_of_events():
    capture, truth = film().capture, film().truth
    frames, body = (
        PinholeFrames(capture),
        Body(np.ones(256, bool), PoseSpline(capture.t, capture.trajectory.poses)),
    )
    step, virtual = (
        Step(capture.t[5] - 5000, capture.t[5] + 5000, 5),
        VirtualCamera(*capture.event_cameras, COLOUR),
    )
    (seen,) = render_step(KeyframeMap(frames, [body], [step.middle], 0.6), body, step, [virtual])
    predicted = Gradients.of(frames, 5).seen_in(seen, EXACT)
    events = truth.between(step.start, step.end)
    pixels = project(seen.view.camera, seen.path.points(virtual.rays, events, events.depth))
    distance, nearest = KDTree(predicted.pixels).query(pixels)
    assert (distance < 1).sum() > 100
    assert np.mean(((predicted.change[nearest] > 0) == events.p)[distance < 1]) > 0.9


def jumping():
    truth = film().truth
    return edited(replace(truth, t=truth.t + 60_000 * (truth.t > START + 200_000)))


def a_lap_out():
    """The clocks are too far apart to search, and the events begin with the end of an earlier lap."""
    return edited(Events.concatenate([late(2_600_000).between(START + 2_800_000, None), late(3_200_000)]))


def with_lens(**changes):
    return edited(camera=replace(film().capture.event_cameras[0].camera, **changes))


def swapped():
    capture = edited(from_colour=pose((0, -5, 0), (0.08, 0, 0)))
    return replace(
        capture, event_cameras=(*capture.event_cameras, replace(film().capture.event_cameras[0], name="cam2"))
    )


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        (swapped, "seem to be swapped"),
        (lambda: replace(edited(), depth=[2 * z for z in edited().depth], trajectory=None), "about twice"),
        (lambda: with_lens(fx=190, fy=190), "intrinsics"),
        (lambda: with_lens(distortion=(0, 0, 0, 0)), "another distortion"),
        (lambda: edited(from_colour=pose((0, 0, 20)) @ EXACT), "extrinsics"),
        (lambda: edited(replace(film().truth, y=119 - film().truth.y)), "Likely causes"),
        (lambda: edited(late(5_000_000)), "clocks"),
        (a_lap_out, "implausible correction"),
        (jumping, "jump"),
        (lambda: edited(replace(film().truth, t=START + (film().truth.t - START) * 6 // 5)), "drift"),
        (lambda: replace(edited(), masks=edited().masks[-3:] + edited().masks[:-3]), "named after the frame"),
    ],
)
def test_a_rig_that_cannot_fit_stops_with_the_cause_and_writes_nothing(tmp_path, faulty, cause):
    with pytest.raises(InputError, match=cause):
        evseg.label(faulty(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_written_camchain_is_whole_and_needs_no_second_correction(cli, tmp_path):
    capture, folder = film().capture, tmp_path / "capture"
    lens, unrecorded = capture.event_cameras[0].camera, pose(shift=(0.05, 0, 0))
    chain = [RigCamera("cam1", lens, unrecorded), RigCamera("cam2", lens, pose((2, 0, 1)) @ EXACT)]
    with CaptureWriter(folder, [RigCamera("cam0", COLOUR), *chain]) as writer:
        for frame, t in enumerate(capture.t):
            writer.add_frame(t, capture.colour[frame], capture.depth[frame], capture.masks[frame])
        writer.add_events("cam2", late(150_000))

    assert "extrinsics corrected by 2." in cli("label", folder, "-o", tmp_path / "first").out
    assert "corrected by 2." in (tmp_path / "first/report.html").read_text("utf-8")
    _, first, second = read_calibration([tmp_path / "first/camchain.yaml"])
    np.testing.assert_allclose(first.from_colour, unrecorded, atol=1e-9)
    assert degrees_from_exact(second.from_colour) < 0.5
    (tmp_path / "first/camchain.yaml").replace(folder / "camchain.yaml")
    assert "extrinsics as given" in cli("label", folder, "-o", tmp_path / "second").out


def test_slow_edges_are_told_from_ten_times_as_much_noise():
    rng = np.random.default_rng(0)
    x = np.append(rng.integers(0, 160, 60_000), np.full(6000, 80))
    y, t = rng.integers(0, 120, len(x)), np.arange(len(x))
    recording = film().capture.event_cameras[0].recording
    kept = _above_noise(Events(x, y, t, t % 2), recording).t
    assert (kept >= 60_000).sum() == 6000 and (kept < 60_000).sum() < 3000
    assert len(_above_noise(film().truth[:2000], recording)) == 2000


def test_poses_that_are_mostly_jitter_give_way_to_the_frames(tmp_path):
    jitter = np.random.default_rng(0).normal(0, [[0.05], [0.001]], (11, 2, 3))
    with pytest.warns(InputWarning, match="no outline moves"):
        evseg.label(at_rest([pose(*one) for one in jitter]), tmp_path)
    assert "jitters more than the camera moves" in (tmp_path / "report.html").read_text("utf-8")
