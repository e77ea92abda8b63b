import pickle
from dataclasses import replace

import cv2
import h5py
import numpy as np
import pytest
import small_capture as small
from scipy.io import loadmat, savemat

from evseg import open_dataset, open_recording
from evseg.core.errors import InputError
from evseg.formats.capture.folder import open_capture
from evseg.formats.sequences.esd import find, parse_conditions
from evseg.formats.sequences.esd_writer import write_esd
from evseg.formats.stored import RecordingWriter
from evseg.training.benchmark import benchmark

NAME = "10_obj_015speed_linear_goodlight_082height"
START_NS = 1_650_000_000 * 10**9
TABLE = np.array(
    [
        (0, 259, -1, START_NS + 70e6, 0, 0),
        (345, 0, 1, START_NS + 80e6, 820, 10),
        (17, 20, 1, START_NS + 130e6, 615, 3),
    ]
)


def save_v73(path, variables):
    """As MATLAB does: axes reversed, cells as references, and an empty array as its shape."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            if value.dtype == object:
                stored = [
                    file.create_dataset(f"#refs#/{name}{i}", data=cell.T if cell.size else np.zeros(2, "u8"))
                    for i, cell in enumerate(value.ravel())
                ]
                for dataset in stored:
                    if dataset.ndim == 1:
                        dataset.attrs["MATLAB_empty"] = 1
                value = np.array([[dataset.ref for dataset in stored]], h5py.ref_dtype)
            file[name] = value.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def cells(*arrays):
    """The first frame was cropped away."""
    row = np.empty((1, len(arrays) + 1), object)
    row[0] = [np.empty((0, 0)), *arrays]
    return row


def image(value):
    pixels = np.zeros((260, 346))
    pixels[125, 170] = value
    return pixels


def write_sequence(folder, save=savemat, images=True, **variables):
    (events := folder / "events").mkdir(parents=True)
    variables = variables or {"intel_color_ts": START_NS + 60_000_000 * np.arange(3)[:, None]}
    for side in ("left", "right"):
        save(events / f"{side}.mat", {"event_labeled": TABLE, "tcp_vel_ts": np.zeros((4, 1))} | variables)
    if images:
        masks = {"mask_left": cells(image(1), image(3)), "mask_right": cells(image(4), image(5))}
        save(events / "mask_events_frame.mat", masks)
        save(events / "events_frame.mat", {"event_frame_left_list": cells(image(100), image(200))})
    return events


@pytest.mark.parametrize("save", [savemat, save_v73])
def test_a_sequence_in_either_mat_version(tmp_path, save):
    folder = write_sequence(tmp_path / NAME, save)
    left, right = (pickle.loads(pickle.dumps(open_recording(folder / f"{s}.mat"))) for s in ("left", "right"))
    events = left.read()
    assert (left.width, left.height, left.conditions["objects"]) == (346, 260, 10)
    assert [events.x.tolist(), events.p.tolist(), events.label.tolist()] == [
        [0, 345, 17],
        [0, 1, 1],
        [0, 10, 3],
    ]
    assert (events.t - START_NS // 1000).tolist() == [70_000, 80_000, 130_000]
    np.testing.assert_allclose(events.depth, [0, 0.82, 0.615])
    assert (left.masks.t - START_NS // 1000).tolist() == [60_000, 120_000]
    assert (left.masks[1][125, 170], right.masks[1][125, 170], left.frames[0][125, 170]) == (3, 5, 100)
    assert right.frames is None


@pytest.mark.parametrize(
    ("side", "intrinsics", "lens"),
    [
        ("left", (349.608, 349.947, 179.961, 125.955), (-0.34, -0.0042, 0, -0.0004, 0.5435)),
        ("right", (344.432, 344.632, 161.914, 124.929), (-0.3634, 0.3007, -0.0004, -0.0014, -0.3923)),
    ],
)
def test_published_masks_are_moved_to_where_the_lens_puts_the_events(tmp_path, side, intrinsics, lens):
    pinhole = np.zeros((260, 346))
    pinhole[20:31, 20:31] = 7
    folder = write_sequence(tmp_path / NAME)
    savemat(folder / "mask_events_frame.mat", {f"mask_{side}": cells(pinhole)})
    mask = open_recording(folder / f"{side}.mat").masks[0]

    fx, fy, cx, cy = intrinsics
    ray, matrix = (
        np.array([[(25 - cx) / fx, (25 - cy) / fy, 1]]),
        np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
    )
    expected = cv2.projectPoints(ray, np.zeros(3), np.zeros(3), matrix, np.array(lens))[0].ravel()
    assert np.linalg.norm(expected - 25) > 10
    np.testing.assert_allclose(np.argwhere(mask == 7).mean(0)[::-1], expected, atol=0.4)
    assert (mask[[0, 0, -1, -1], [0, -1, 0, -1]] == 255).all() and (mask[40:-40, 40:-40] != 255).all()


def test_without_stamps_frames_are_timed_by_their_events(tmp_path):
    folder = write_sequence(tmp_path / NAME, events_cell=cells(TABLE[:2], TABLE[2:]))
    assert (open_recording(folder / "left.mat").masks.t - START_NS // 1000).tolist() == [70_000, 130_000]


def test_without_any_times_frames_are_spread_over_the_events_and_masks_left_out(tmp_path):
    recording = open_recording(write_sequence(tmp_path / NAME, event_labeled=TABLE) / "left.mat")
    assert ((recording.frames.t - START_NS // 1000).tolist(), recording.masks) == ([70_000, 100_000], None)


def test_the_benchmark_runs_on_event_labels_alone(tmp_path):
    for name in ("ESD-1/2_obj", "ESD-1/4_obj"):
        write_sequence(tmp_path / name, images=False, event_labeled=TABLE)
    comparison = benchmark(tmp_path, tmp_path / "out", ["kwyaf-lite"], steps=1, batch_size=1, crop=[64, 64])
    assert comparison.models["kwyaf-lite"].scores["events"]["test"]["scored"] == 6


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (NAME, ("linear", 0.15, 0.82, "normal", 10, True)),
        ("2_obj_1speed_linearrotate_lowlight_062height", ("general", 1.0, 0.62, "low", 2, False)),
        ("4_Obj_03speed_Rotate_goodlight_082height", ("rotary", 0.3, 0.82, "normal", 4, True)),
    ],
)
def test_conditions_come_from_the_name(name, expected):
    keys = ("trajectory", "speed", "height", "light", "objects", "occlusion")
    assert parse_conditions(name) == dict(zip(keys, expected, strict=True))


def test_whole_sequences_are_held_out_and_unknown_objects_kept_apart(tmp_path):
    for part, count in (("ESD-1", 10), ("ESD-2/linear", 2)):
        for number in range(count):
            write_sequence(tmp_path / part / f"{number + 2}_obj_1speed", images=False)
    assert find(tmp_path / "ESD-1" / "2_obj_1speed" / "events", None) is None

    def sequences(root):
        return {name: [r.path.parents[1] for r in split] for name, split in open_dataset(root).splits.items()}

    splits = sequences(tmp_path)
    assert {name: len(set(split)) for name, split in splits.items()} == {"train": 8, "test": 2, "unknown": 2}
    assert len(splits["test"]) == 4 and not set(splits["train"]) & set(splits["test"])
    assert sequences(tmp_path / "ESD-1")["test"] == splits["test"]
    assert sequences(tmp_path / "ESD-2") == {"unknown": splits["unknown"]}


@pytest.mark.parametrize(
    ("table", "cause"), [(TABLE[:, :5], "not N×6"), (TABLE / (1, 1, 1, 1e9, 1, 1), "nanoseconds")]
)
def test_another_table_stops_with_the_cause(tmp_path, table, cause):
    with pytest.raises(InputError, match=cause):
        open_recording(write_sequence(tmp_path, images=False, event_labeled=table) / "left.mat")


@pytest.fixture
def written(tmp_path):
    capture = small.write_capture(tmp_path / "capture")
    (capture / "masks" / "000000.png").unlink()
    events = replace(small.events(), label=np.resize([0, 1, 2, 255], 500), depth=np.full(500, 0.625))
    for name in ("cam1", "cam2"):
        with RecordingWriter(tmp_path / f"{name}.h5", 40, 30) as writer:
            writer.add_events(events)
    write_esd(capture, tmp_path, tmp_path / NAME)
    return tmp_path / NAME, events


def test_a_labelled_capture_is_written_in_the_published_layout(written):
    folder, events = written
    names = {file.stem for file in (folder / "events").iterdir()}
    assert names == {"left", "right", "events_frame", "mask_events_frame"}
    assert sorted(file.name for file in (folder / "RGB" / "masks").iterdir()) == ["2.png", "3.png", "4.png"]
    first = loadmat(folder / "events" / "left.mat")["event_labeled"][0]
    assert first.tolist() == [events.x[0], events.y[0], 2 * int(events.p[0]) - 1, events.t[0] * 1e3, 625, 0]

    left, _ = open_dataset(folder).splits["train"]
    np.testing.assert_equal(left.read().columns(), events.columns())
    assert (
        left.frames.t.tolist() == small.TIMES.tolist() and left.masks.t.tolist() == small.TIMES[1:].tolist()
    )


def test_objects_of_one_class_keep_the_ids_of_their_masks(tmp_path):
    capture = open_capture(small.write_capture(tmp_path / "capture"))
    capture = replace(capture, classes=("background", "cup", "cup #2"))
    label, instance = np.resize([0, 1, 1, 255], 500), np.resize([0, 1, 2, 0], 500)
    for name in ("cam1", "cam2"):
        with RecordingWriter(tmp_path / f"{name}.h5", 40, 30, ("background", "cup")) as writer:
            writer.add_events(replace(small.events(), label=label, instance=instance, depth=np.ones(500)))
    write_esd(capture, tmp_path, tmp_path / NAME)
    assert loadmat(tmp_path / NAME / "events" / "left.mat")["event_labeled"][:4, 5].tolist() == [0, 1, 2, 255]


def test_written_masks_are_where_opencv_projects_the_objects(written):
    mask = open_recording(written[0] / "events" / "left.mat").masks[0]
    colour, rig = small.RIG[0].camera, small.RIG[1]
    for object_id in (1, 2):
        v, u = np.nonzero(small.mask(1) == object_id)
        points = 0.6 * np.linalg.solve(colour.matrix, np.stack([u, v, np.ones(len(u))])).T
        pose = cv2.Rodrigues(rig.from_colour[:3, :3])[0], rig.from_colour[:3, 3].copy()
        pixels, _ = cv2.projectPoints(
            points.copy(), *pose, rig.camera.matrix, np.array(rig.camera.distortion)
        )
        np.testing.assert_allclose(
            np.argwhere(mask == object_id).mean(0)[::-1], pixels.mean((0, 1)), atol=0.6
        )
