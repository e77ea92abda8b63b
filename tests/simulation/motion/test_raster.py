import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evseg.simulation.motion.paths import pose
from evseg.simulation.motion.raster import BOX, CARD, ELLIPSOID, MATERIAL, OPAQUE, rasterise
from evseg.simulation.motion.textures import SIDE, mipmaps
from evseg.simulation.motion.world import Lens

LENS = Lens(64, 48, focal=60)
CHEQUERS = mipmaps([np.indices((SIDE, SIDE)).sum(axis=0) % 2])


def draw(*parts, contrast=0, texels=1, cutout=OPAQUE):
    """Each part is a shape, its pose, its radii and its level."""
    materials = [(shape, 0, contrast, level, 0, texels, 0, cutout, 1) for shape, _, _, level in parts]
    transforms = np.stack([LENS.matrix @ placed @ np.diag([*radii, 1]) for _, placed, radii, _ in parts])
    return rasterise(transforms, np.array(materials, MATERIAL), np.zeros(len(parts)), CHEQUERS, 64, 48)


def cast(shape, placed, radii, samples):
    """The depth at which rays meet a shape, or NaN, with `samples`² rays in each pixel."""
    x, y = np.meshgrid(*((np.arange(n * samples) + 0.5) / samples - 0.5 for n in (64, 48)))
    to_unit = np.linalg.inv(LENS.matrix @ placed @ np.diag([*radii, 1]))
    ray, eye = np.dstack([x, y, np.ones_like(x)]) @ to_unit[:3, :3].T, to_unit[:3, 3]
    with np.errstate(all="ignore"):
        if shape == ELLIPSOID:
            a, b = (ray**2).sum(axis=2), ray @ eye
            return (-b - np.sqrt(b**2 - a * (eye @ eye - 1))) / a
        half = np.array([1, 1, shape == BOX])
        near, far = np.sort([(-half - eye) / ray, (half - eye) / ray], axis=0)
    return np.where(near.max(axis=2) <= far.min(axis=2), near.max(axis=2), np.nan)


@settings(max_examples=30)
@given(st.sampled_from([CARD, BOX, ELLIPSOID]), st.integers(0, 10**6))
def test_depth_and_coverage_match_a_plain_ray_caster(shape, seed):
    rng = np.random.default_rng(seed)
    placed, radii = pose(rng.uniform(-0.6, 0.6, 3), (*rng.uniform(-1, 1, 2), 4)), rng.uniform(0.4, 1, 3)
    image, inverse_depth, _ = draw((shape, placed, radii, 1))
    coverage = np.isfinite(cast(shape, placed, radii, 6)).reshape(48, 6, 64, 6).mean(axis=(1, 3))
    assert np.abs(image - coverage).max() < 0.5  # Corners are the worst.
    assert image.sum() == pytest.approx(coverage.sum(), rel=0.06)
    error = np.abs(inverse_depth * cast(shape, placed, radii, 1) - 1)[coverage == 1]
    assert np.quantile(error, 0.8) < 1e-5  # Along a box's inner edges, either face may give the depth.


def test_an_edge_moves_by_a_hundredth_of_a_pixel():
    left, right = (draw((CARD, pose(position=(x, 0, 6)), (1.02, 1, 1), 1))[0] for x in (0, 0.001))
    np.testing.assert_allclose(np.abs(right - left)[24].sum(), 0.02, atol=1e-4)


@pytest.mark.parametrize("order", [1, -1])
def test_the_nearer_part_hides_the_farther_in_any_order(order):
    parts = [
        (BOX, pose(position=(0, 0, 6)), (2, 2, 1), 1),
        (ELLIPSOID, pose(position=(0, 0, 3)), (0.3,) * 3, 2),
    ]
    image, _, part = draw(*parts[::order])
    assert (image[24, 32], image[24, 45], part[24, 32]) == (2, 1, order == 1)


def test_a_floor_that_passes_under_the_camera_ends_at_the_horizon():
    image, inverse_depth, _ = draw((CARD, pose((np.pi / 2, 0, 0), (0, 1, 0)), (1e3, 1e3, 1), 1))
    assert not image[:23].any() and (image[25:] == 1).all()
    np.testing.assert_allclose(inverse_depth[25:, 7], (np.arange(25, 48) - 23.5) / 60, rtol=1e-5)


def test_patterns_and_cut_outs_finer_than_a_pixel_average_out():
    card = (CARD, pose((0, 0, 0.3), (0, 0, 4)), (1, 1, 1), 1)
    np.testing.assert_allclose(draw(card, contrast=1, texels=100)[0][20:28, 28:36], 1.5, atol=1e-5)
    np.testing.assert_allclose(draw(card, cutout=0)[0][20:28, 28:36], 0.5, atol=1e-5)
