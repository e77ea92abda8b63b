import pickle
from pprint import pformat

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled_data import EventDetector, write_recording
from scipy.spatial.transform import Rotation
from small_capture import rigid

from evseg import InputError, convert, evaluate, open_dataset, open_recording
from evseg.formats.sequences.evimo.metadata import read_literal

WIDTH, HEIGHT, FRAMES = 40, 30, 12
TIMES = 1.5 + 0.025 * np.arange(FRAMES)
STILL, SLIDES, SPINS, STARTS_LATE, UNTRACKED = 22, 9, 5, 14, 7
COLUMNS = {STILL: 2, SLIDES: 10, SPINS: 18, STARTS_LATE: 26, UNTRACKED: 34}


def pose(matrix, t):
    quaternion = Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist()
    return {
        "pos": {
            "q": dict(zip("xyzw", quaternion, strict=True)),
            "t": dict(zip("xyz", matrix[:3, 3].tolist(), strict=True)),
        },
        "ts": t,
    }


def metadata():
    """The camera moves, so every object's pose in the camera's frame changes."""
    frames = []
    for index, t in enumerate(TIMES.tolist()):
        camera = rigid((index, 20 - 2 * index, 5), (0.02 * index, 0, 0.1))
        world = {
            STILL: rigid((0, 0, 30), (0, 0, 1)),
            SLIDES: rigid((0, 0, 0), (0.005 * index, 0, 1)),
            SPINS: rigid((0, 2 * index, 0), (0.2, 0, 1)),
            STARTS_LATE: rigid((0, 0, 0), (0.01 * max(index - 7, 0), 0.2, 1)),
        }
        objects = {str(key): pose(np.linalg.inv(camera) @ matrix, t) for key, matrix in world.items()}
        names = {"gt_frame": f"depth_mask_{index + 40}.png", "classical_frame": f"img_{index + 40}.png"}
        frames.append({"id": index + 40, "ts": t, "cam": pose(camera, t), **objects, **names})
    lens = {"fx": 50.0, "fy": 51.0, "cx": 20.0, "cy": 15.0, "k1": 0.1, "k2": 0.0, "p1": 0.004, "p2": 0.0}
    return {"frames": frames, "meta": {**lens, "dist_model": "radtan", "res_x": WIDTH, "res_y": HEIGHT}}


def write_sequence(path, form="arrays", meta=None, frames=True):
    """An event lies on each object and on the wall, 1 ms before each frame. One more comes much later.

    Types and further arrays are those of the publishers' converter, pydvs/samples/evimo-gen.py.
    """
    mask = np.zeros((HEIGHT, WIDTH), np.uint16)
    for key, left in COLUMNS.items():
        mask[10:20, left : left + 4] = 1000 * key
    masks = np.stack([mask] * FRAMES)
    depths = (masks > 0) * (900 + np.arange(FRAMES, dtype=np.uint16)[:, None, None])
    bgr = np.broadcast_to(np.uint8([1, 2, 3]), (FRAMES, HEIGHT, WIDTH, 3))
    events = np.array(
        [(t - 0.001, x, 12, x % 3 == 0) for t in TIMES for x in (0, *COLUMNS.values())] + [(2, 10, 12, 1)]
    )
    single = events.astype(np.float32)
    info = {"index": np.arange(51, dtype=np.uint32), "discretization": 0.01, "K": np.eye(3), "D": np.zeros(4)}
    meta = meta or metadata()
    (path.parent if form == "archive" else path).mkdir(parents=True, exist_ok=True)
    if form == "archive":
        np.savez_compressed(
            path,
            events=single,
            mask=masks,
            depth=depths,
            classical=bgr if frames else None,
            meta=meta,
            **info,
        )
        return path.with_suffix(".npz")
    if form == "arrays":
        np.savez(path / "dataset_info.npz", meta=meta, **info)
        np.save(path / "dataset_events_t.npy", single[:, :1])
        np.save(path / "dataset_events_xy.npy", events[:, 1:3].astype(np.uint16))
        np.save(path / "dataset_events_p.npy", events[:, 3:].astype(np.uint8))
        for name, images in {"mask": masks, "depth": depths, "classical": bgr}.items():
            np.savez_compressed(
                path / f"dataset_{name}.npz", **{f"{name}_{i:010d}": images[i] for i in range(FRAMES)}
            )
        if not frames:
            np.savez(path / "dataset_classical.npz", empty=None)
        return path
    (path / "img").mkdir()
    (path / "meta.txt").write_text(pformat(meta).replace("}],", "},\n],"))
    np.savetxt(path / "events.txt", events, ["%.9f", "%d", "%d", "%d"])
    for i in range(FRAMES):
        cv2.imwrite(str(path / f"img/depth_mask_{i + 40}.png"), np.dstack([depths[i], depths[i], masks[i]]))
        cv2.imwrite(str(path / f"img/img_{i + 40}.png"), bgr[i].copy())
    return path


@pytest.mark.parametrize("form", ["archive", "arrays", "text"])
def test_every_form_gives_what_moves_in_the_world(tmp_path, form):
    recording = pickle.loads(pickle.dumps(open_recording(write_sequence(tmp_path / "seq", form))))
    assert (recording.width, recording.height, recording.classes) == (WIDTH, HEIGHT, ("background", "moving"))
    assert recording.masks.t.tolist() == list(range(1_500_000, 1_800_000, 25_000))
    assert (recording.camera.fy, recording.camera.distortion[2]) == (51, 0.004)
    assert recording.frames[3][0, 0].tolist() == [3, 2, 1]

    columns = [0, *COLUMNS.values()]
    assert recording.masks[2][12, columns].tolist() == [0, 0, 1, 1, 0, 255]
    assert recording.masks[10][12, columns].tolist() == [0, 0, 1, 1, 1, 255]
    assert recording.instance_masks[10][12, columns].tolist() == [0, 0, SLIDES, SPINS, STARTS_LATE, 0]
    events = recording.read(1_740_000, 1_750_000)
    assert (events.t[0], events.x.tolist(), events.p.tolist()) == (1_749_000, columns, [1, 0, 0, 1, 0, 0])
    assert (events.label.tolist(), events.instance[2]) == ([0, 0, 1, 1, 1, 255], SLIDES)
    np.testing.assert_allclose(events.depth, [0, *[0.91] * 5])
    assert recording.read(1_900_000).label.tolist() == [255]

    convert(recording.path, tmp_path / "stored.h5")
    np.testing.assert_equal(
        open_recording(tmp_path / "stored.h5").read().columns(), recording.read().columns()
    )


@pytest.mark.parametrize("form", ["archive", "arrays"])
def test_the_event_cameras_of_evimo2_have_no_frames(tmp_path, form):
    recording = open_recording(write_sequence(tmp_path / "seq", form, frames=False))
    assert (recording.frames, len(recording.masks)) == (None, FRAMES)


@pytest.mark.parametrize("form", ["archive", "arrays", "text"])
def test_the_samsung_cameras_polarity_is_turned_the_right_way(tmp_path, form):
    left, samsung = (
        pickle.loads(
            pickle.dumps(open_recording(write_sequence(tmp_path / camera / "imo/eval/a", form)))
        ).read()
        for camera in ("left_camera", "samsung_mono")
    )
    np.testing.assert_equal(samsung.columns(), left.columns() | {"p": 1 - left.p})


def test_the_events_of_evimo2_open_alone(tmp_path):
    for archive in write_sequence(tmp_path).glob("*.npz"):
        archive.unlink()
    recording = open_recording(tmp_path)
    assert (recording.width, recording.height, len(recording.read()), recording.masks) == (640, 480, 73, None)


def test_evimo2_is_split_as_published_without_its_static_scenes_and_frame_camera(tmp_path):
    train, test = "left_camera/imo/train/a", "samsung_mono/imo_ll/eval/b"
    for name in (train, test, "left_camera/sfm/train/c", "flea3_7/imo/train/a"):
        write_sequence(tmp_path / name)
    dataset = open_dataset(tmp_path)
    found = {split: [one.path for one in recordings] for split, recordings in dataset.splits.items()}
    assert (dataset.name, found) == ("EVIMO", {"train": [tmp_path / train], "test": [tmp_path / test]})
    assert list(open_dataset((tmp_path / test).parent).splits) == ["test"]
    assert not open_dataset(tmp_path / test).divided

    # The detector says "moving" at each event: on 2 or 3 moving objects of 40 pixels, and on 3 or 2 others.
    result = evaluate(dataset, EventDetector(dataset.classes, window_us=10_000), over="pixels")
    assert result.iou["moving"] == pytest.approx((6 * 2 + 6 * 3) / (6 * 83 + 6 * 122))


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("eval/box/{}/seq_00", "archive"),
        ("eval_box_{}/seq_00", "archive"),
        ("{}/left_camera/imo/eval/a", "arrays"),
        ("{}_left_camera_imo/left_camera/imo/eval/a", "arrays"),
    ],
)
def test_a_sequence_that_was_downloaded_in_both_forms_counts_once(tmp_path, name, form):
    arrays = write_sequence(tmp_path / name.format("npz"), form)
    write_sequence(tmp_path / name.format("txt"), "text")
    found = {split: [one.path for one in own] for split, own in open_dataset(tmp_path).splits.items()}
    assert found == {"test": [arrays]}


def test_a_users_own_recordings_beside_evimos_are_kept(tmp_path):
    write_sequence(tmp_path / "train/a")
    write_recording(tmp_path / "train/b.h5", classes=("background", "moving"))
    assert len(open_dataset(tmp_path).splits["train"]) == 2


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")

    def __repr__(self):
        return f"open({str(self.path)!r}, 'w')"


@pytest.mark.parametrize("form", ["archive", "arrays", "text"])
def test_nothing_in_the_metadata_is_run(tmp_path, form):
    path = write_sequence(tmp_path / "seq", form, metadata() | {"imu": Trap(tmp_path / "ran")})
    with pytest.raises(InputError, match="seq"):
        open_recording(path)
    assert not (tmp_path / "ran").exists()


def test_numpys_numbers_in_the_metadata_are_data(tmp_path):
    meta = metadata() | {"imu": np.zeros(3)}
    meta["frames"][0]["ts"] = np.float64(1.499)
    assert open_recording(write_sequence(tmp_path, meta=meta)).masks.t[0] == 1_499_000


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("abc_09.", max_size=5), inner),
        max_leaves=10,
    )
)
def test_a_literal_reads_as_python_wrote_it(value):
    assert read_literal(pformat({"value": value})) == {"value": value}
