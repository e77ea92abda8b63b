import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from evseg.training.losses.objective import logits_at
from evseg.training.losses.semantic import CrossEntropyDice, cross_entropy, dice


@given(st.integers(1, 4), st.sampled_from([1, 2, 8]), st.integers(1, 21), st.integers(1, 21))
def test_logits_at_points_equal_the_upsampled_logits(slices, stride, height, width):
    torch.manual_seed(0)
    logits = torch.randn(2, slices, 3, -(-height // stride), -(-width // stride))
    upsampled = functional.interpolate(logits.flatten(1, 2), scale_factor=stride, mode="bilinear")
    expected = upsampled[..., :height, :width].unflatten(1, (slices, 3)).transpose(1, 2).flatten(2)
    places = torch.cartesian_prod(*map(torch.arange, (slices, height, width))).flip(1)
    points = functional.pad(places, (0, 2)).short().expand(2, -1, -1)
    torch.testing.assert_close(logits_at(logits, points, stride), expected, atol=1e-4, rtol=0)


@pytest.fixture
def scored():
    torch.manual_seed(0)
    label = torch.randint(0, 4, (2, 50))
    truth = functional.one_hot(label)[..., :3].mT.float()
    return torch.randn(2, 3, 50).log_softmax(1), truth, label.masked_fill(label == 3, 255)


def test_cross_entropy_is_torchs(scored):
    log_p, truth, label = scored
    weights = torch.tensor([1.0, 3.0, 0.5])
    expected = functional.nll_loss(log_p, label, weights, ignore_index=255)
    torch.testing.assert_close(cross_entropy(log_p, truth, weights), expected)


def test_dice_is_the_formula_over_known_points(scored):
    log_p, truth, label = scored
    overlaps = []
    for index in range(3):
        p, y = log_p[:, index].exp()[label != 255], (label == index)[label != 255].float()
        overlaps.append((2 * (p * y).sum() + 1) / ((p**2).sum() + (y**2).sum() + 1))
    torch.testing.assert_close(dice(log_p, truth), 1 - sum(overlaps) / 3)


def test_no_known_point_gives_no_loss(scored):
    log_p, truth, _ = scored
    assert cross_entropy(log_p, 0 * truth, torch.ones(3)) == dice(log_p, 0 * truth) == 0


def test_dice_per_sample_is_the_mean_of_each_sample_s_own(scored):
    log_p, truth, label = scored
    each = [dice(log_p[[sample]], truth[[sample]]) for sample in range(2)]
    expected = functional.nll_loss(log_p, label, ignore_index=255) + sum(each) / 2
    torch.testing.assert_close(CrossEntropyDice(dice_per_sample=True)(log_p, label), expected)
