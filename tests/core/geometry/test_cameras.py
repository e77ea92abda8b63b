import cv2
import numpy as np
from box_scene import COLOUR, START, colour_pose, film
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from evseg.core.geometry.cameras import back_project, in_image, project
from evseg.core.geometry.poses import PoseSpline, invert, rigid, transform

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(seeds)
def test_twists_and_inverses_agree_with_scipy(rng):
    twists = rng.normal(size=(5, 6)) * 10.0 ** rng.integers(-9, 1, (5, 1))
    poses = rigid(twists)
    np.testing.assert_allclose(poses[:, :3, :3], Rotation.from_rotvec(twists[:, :3]).as_matrix(), atol=1e-9)
    np.testing.assert_allclose(invert(poses), np.linalg.inv(poses), atol=1e-9)


def test_poses_between_and_just_past_the_frames():
    trajectory = film().capture.trajectory
    times = START + np.array([-5000, 13_000, 222_222, 405_000])
    expected = [colour_pose(t) for t in times]
    np.testing.assert_allclose(PoseSpline(trajectory.t, trajectory.poses).at(times), expected, atol=2e-4)


@given(seeds)
def test_equations_2_to_4_agree_with_opencv(rng):
    rig = film().capture.event_cameras[0]
    u, v, z = rng.uniform(0, 320, 9), rng.uniform(0, 240, 9), rng.uniform(0.3, 2, 9)
    points = np.linalg.solve(COLOUR.matrix, np.stack([u, v, np.ones(9)])) * z
    turn, shift = cv2.Rodrigues(rig.from_colour[:3, :3])[0], rig.from_colour[:3, 3]
    expected = cv2.projectPoints(points.T.copy(), turn, shift, rig.camera.matrix, None)[0].reshape(-1, 2)
    moved = transform(rig.from_colour, back_project(COLOUR, u, v, z))
    np.testing.assert_allclose(project(rig.camera, moved), expected, atol=1e-6)


def test_points_behind_the_camera_are_not_in_its_image():
    points = np.array([[0.1, 0.1, 1], [-0.1, -0.1, -1], [0.1, 0.1, 0], [2, 0, 1]])
    assert in_image(COLOUR, project(COLOUR, points)).tolist() == [True, False, False, False]
