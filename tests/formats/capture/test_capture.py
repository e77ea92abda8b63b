import pickle
import shutil
from decimal import Decimal

import cv2
import numpy as np
import pytest
import small_capture as small
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from evseg.core.errors import InputError, InputWarning
from evseg.formats.capture.folder import open_capture
from evseg.formats.capture.times import read_poses, read_timestamps


@pytest.fixture
def folder(tmp_path):
    return small.write_capture(tmp_path / "capture")


def edit_camchain(folder, camera, **changes):
    chain = yaml.safe_load((folder / "camchain.yaml").read_text())
    chain[camera] = {key: value for key, value in (chain[camera] | changes).items() if value is not None}
    (folder / "camchain.yaml").write_text(yaml.safe_dump(chain))


def assert_rig(capture):
    for read, written in zip(capture.event_cameras, small.RIG[1:], strict=True):
        assert (read.name, read.camera) == (written.name, written.camera)
        np.testing.assert_allclose(read.from_colour, written.from_colour, atol=1e-9)


def test_what_is_written_is_read(folder):
    capture = pickle.loads(pickle.dumps(open_capture(folder)))
    assert capture.camera == small.RIG[0].camera and capture.annotated == (0, 1, 2, 3)
    assert capture.t.tolist() == capture.trajectory.t.tolist() == small.TIMES.tolist()
    np.testing.assert_allclose(capture.trajectory.poses, small.POSES, atol=1e-8)
    assert np.array_equal(capture.colour[2], small.colour(2)) and np.array_equal(
        capture.masks[2], small.mask(2)
    )
    np.testing.assert_allclose(capture.depth[2], small.depth(2), atol=1e-6)
    assert np.array_equal(capture.event_cameras[1].recording.read().t, small.events(2).t)
    assert_rig(capture)


def test_kalibr_transforms_are_chained(folder):
    edit_camchain(folder, "cam1", T_cn_cnm1=small.rigid((0, 0, 90), (0, 0, 0)).tolist())
    edit_camchain(folder, "cam2", T_cn_cnm1=small.rigid((0, 0, 0), (0.1, 0, 0)).tolist())
    moved = open_capture(folder).event_cameras[1].from_colour @ (1, 0, 0, 1)
    np.testing.assert_allclose(moved, (0.1, 1, 0, 1), atol=1e-9)


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_opencv_stereo_files_give_the_same_rig(folder, suffix):
    (folder / "camchain.yaml").unlink()
    for member in small.RIG[1:]:
        file = cv2.FileStorage(str(folder / f"{member.name}.{suffix}"), cv2.FILE_STORAGE_WRITE)
        for number, camera in enumerate((small.RIG[0].camera, member.camera), 1):
            file.write(f"M{number}", camera.matrix)
            file.write(f"D{number}", np.array([camera.distortion], float))
            file.write(f"distortion_model{number}", camera.lens)
        file.write("R", member.from_colour[:3, :3])
        file.write("T", member.from_colour[:3, 3:])
        file.release()
    assert_rig(open_capture(folder))


def test_events_without_a_size_take_the_calibrations(folder):
    (folder / "events" / "cam1.h5").unlink()
    events = small.events()
    np.savez(folder / "events" / "cam1.npz", **events[events.x < 30].columns())
    assert open_capture(folder).event_cameras[0].recording.width == 40


def test_frames_are_ordered_by_number(folder):
    for frame, name in enumerate((8, 9, 10, 11)):
        for kind in ("rgb", "depth", "masks"):
            (folder / kind / f"{frame:06d}.png").rename(folder / kind / f"{kind}_{name}.PNG")
    capture = open_capture(folder)
    assert np.array_equal(capture.colour[1], small.colour(1)) and np.array_equal(
        capture.masks[1], small.mask(1)
    )


def scale_depth(folder, factor, dtype=np.uint16):
    for file in (folder / "depth").iterdir():
        cv2.imwrite(str(file), np.rint(cv2.imread(str(file), -1) * float(factor)).astype(dtype))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: scale_depth(f, 0.001), "median depth is 0.001 m"),
        (lambda f: scale_depth(f, 0.1), "median depth is 0.08 m"),
        (lambda f: scale_depth(f, 10), "median depth is 8 m"),
        (lambda f: scale_depth(f, 0.25, np.uint8), "uint8"),
        (lambda f: edit_camchain(f, "cam0", resolution=[48, 64]), "64×48, but the calibration's .* 48×64"),
        (
            lambda f: edit_camchain(f, "cam1", resolution=[346, 260]),
            "40×30, but the calibration's .* 346×260",
        ),
        (lambda f: edit_camchain(f, "cam0", intrinsics=[120, 120, 64, 48]), "centre of cam0"),
        (lambda f: edit_camchain(f, "cam1", T_cn_cnm1=None), "no T_cn_cnm1"),
        (
            lambda f: edit_camchain(f, "cam1", T_cn_cnm1=small.rigid((0, 0, 0), (77, 0, 0)).tolist()),
            "77 m apart",
        ),
        (lambda f: edit_camchain(f, "cam1", T_cn_cnm1=small.RIG[1].from_colour.T.tolist()), "last row"),
        (
            lambda f: edit_camchain(f, "cam1", camera_model="omni"),
            "omni lens of cam1 is not supported.*Calibrate that",
        ),
        (lambda f: edit_camchain(f, "cam1", distortion_model="fov"), "fov lens is not supported"),
        (lambda f: edit_camchain(f, "cam2", distortion_coeffs=[0.1] * 5), "takes 4"),
        (lambda f: (f / "camchain.yaml").write_text("cam0: [1,"), "cannot use this calibration"),
        (lambda f: np.savetxt(f / "timestamps.txt", small.TIMES + 10**7, "%d"), "clocks do not overlap"),
        (lambda f: np.savetxt(f / "timestamps.txt", small.TIMES[:3], "%d"), "4 images, but .* 3 times"),
        (lambda f: np.savetxt(f / "timestamps.txt", small.TIMES[::-1], "%d"), "line 2: .* not later"),
        (lambda f: (f / "poses.txt").write_text("5 0 0 0 0 0 0 1\n6 0 0 0 0 0 0 1"), "do not overlap"),
        (lambda f: (f / "rgb" / "000000.png").write_text("text"), "damaged"),
        (lambda f: (f / "events" / "cam2.h5").rename(f / "events" / "cam3.h5"), "cameras are cam1, cam2"),
        (lambda f: shutil.rmtree(f / "masks"), "no masks"),
        (lambda f: shutil.rmtree(f / "depth"), "Add depth/"),
    ],
)
def test_a_capture_that_does_not_fit_together_stops_with_the_cause(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(InputError, match=cause):
        open_capture(folder)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1000000\r\n1033333\r\n\r\n1066667\r\n",
        "Run 3 of 5\n\n# comment\ntime (us)\n1000000 # first\n1033333\n1066667",
        'frame;time\n0;"1000000"\n1;"1033333"\n2;"1066667"\n;\n',
        "1000000,rgb/0.png\n1033333,rgb/1.png\n1066667,rgb/2.png",
        "Frame timestamps\n1000000\n1033333\n1066667",
        "# timestamps\n0,1000000\n1,1033333\n2,1066667",
        "note,exposure,Time (us)\na b,10,1000000\n,20,1033333\nc,30,1066667",
        "17 1000000 5000\n18 1033333 5000\n19 1066667 4000",
        "1.000000e+06\n1.033333e+06\n1.066667e+06",
    ],
)
def test_timestamps_as_people_save_them(tmp_path, text):
    (tmp_path / "t.txt").write_text(text, "utf-8")
    assert read_timestamps(tmp_path / "t.txt").tolist() == [1_000_000, 1_033_333, 1_066_667]


def test_two_unnamed_columns_of_times_are_not_chosen_between(tmp_path):
    (tmp_path / "t.txt").write_text("100 1000000\n200 1033333\n300 1066667")
    with pytest.raises(InputError, match="Head the right one 'timestamp'"):
        read_timestamps(tmp_path / "t.txt")


@given(st.integers(0, 2 * 10**15), st.integers(5_000, 900_000), st.sampled_from([-6, -3, 3]))
def test_other_time_units_are_read_exactly_and_reported(tmp_path_factory, start, step, exponent):
    times, path = [start + step * frame for frame in range(3)], tmp_path_factory.getbasetemp() / "t.txt"
    path.write_text("\n".join(f"{Decimal(t).scaleb(exponent):f}" for t in times))
    with pytest.warns(InputWarning, match="reading times as"):
        assert read_timestamps(path).tolist() == times


@given(st.text("0123456789.,;-e# \n\tx", max_size=60))
@pytest.mark.filterwarnings("ignore::evseg.core.errors.InputWarning")
def test_any_text_gives_times_or_a_message(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text(text)
    try:
        times = read_timestamps(path)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert (np.diff(times) > 0).all()


def pose_rows(order="t x y z qx qy qz qw", time=lambda t: f"{t / 1e6:.6f}", scale=1):
    for t, pose in zip(small.TIMES, small.POSES, strict=True):
        values = [time(t), *pose[:3, 3] * scale, *Rotation.from_matrix(pose[:3, :3]).as_quat()]
        named = dict(zip(["t", "x", "y", "z", "qx", "qy", "qz", "qw"], values, strict=True))
        yield " ".join(str(named[name]) for name in order.split())


@pytest.mark.parametrize(
    "lines",
    [
        ["# timestamp tx ty tz qx qy qz qw", *reversed(list(pose_rows()))],
        [row.replace(" ", ";").replace(".", ",") for row in pose_rows()],
        [row.replace(" ", ", ") for row in pose_rows(time=int)],
        [
            "#timestamp [ns],p_RS_R_x [m],p_RS_R_y [m],p_RS_R_z [m],q_RS_w [],q_RS_x [],q_RS_y [],q_RS_z []",
            *(row.replace(" ", ",") for row in pose_rows("t x y z qw qx qy qz", lambda t: t * 1000)),
        ],
        [
            "#time, v_R_x [m s^-1], p_R_x [m], p_R_y, p_R_z, q_w [], q_x, q_y, q_z, b_w_x, b_w_y, note",
            *(f"{row} ok".replace(" ", ",") for row in pose_rows("t y x y z qw qx qy qz z x")),
        ],
        list(pose_rows("t x y z qx qy qz qw x")),
    ],
)
def test_poses_as_people_save_them(tmp_path, lines):
    (tmp_path / "poses.txt").write_text("\n".join(lines))
    trajectory = read_poses(tmp_path / "poses.txt", small.TIMES)
    assert trajectory.t.tolist() == small.TIMES.tolist()
    np.testing.assert_allclose(trajectory.poses, small.POSES, atol=1e-9)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (pose_rows(scale=1000), "positions in metres"),
        (pose_rows("t qw qx qy qz x y z"), "quaternion"),
        (pose_rows("t x y z"), "found 4 numbers"),
        (pose_rows("t x y z qw qx qy qz x y z x y z x y z"), "found 17 numbers.*name the columns"),
        (["nan 0 0 0 0 0 0 1", *pose_rows()], "line 1: .* is not 8 plain number"),
    ],
)
def test_poses_of_another_kind_stop_with_the_cause(tmp_path, rows, cause):
    (tmp_path / "poses.txt").write_text("\n".join(rows))
    with pytest.raises(InputError, match=cause):
        read_poses(tmp_path / "poses.txt", small.TIMES)
