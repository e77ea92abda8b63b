import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evseg.models.instances import CHANNELS
from evseg.training.losses.instances import _lovasz, instance_loss


def points():
    generator = torch.Generator().manual_seed(0)
    xy = torch.rand(2, 300, 2, generator=generator) * 90
    return torch.randn(2, 300, CHANNELS, generator=generator), xy, (xy[..., 0] // 30).long()


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_lovasz_of_hard_predictions_is_one_less_the_iou(pairs):
    guess, truth = torch.tensor([*pairs, (True, True)]).T
    iou = (guess & truth).sum() / (guess | truth).sum()
    assert _lovasz(guess.float(), truth.float()).item() == pytest.approx(1 - iou.item(), abs=1e-5)


def test_the_ids_themselves_do_not_matter():
    extra, xy, instance = points()
    renamed = torch.tensor([0, 60_000, 7])[instance]
    torch.testing.assert_close(instance_loss(extra, xy, renamed), instance_loss(extra, xy, instance))


@pytest.mark.parametrize("ignored", [slice(200, None), slice(None)])
def test_ignored_points_get_no_gradient(ignored):
    extra, xy, instance = points()
    instance[:, ignored] = -1
    instance_loss(extra.requires_grad_(), xy, instance).backward()
    assert extra.grad.isfinite().all()
    assert not extra.grad[:, ignored].any()


def test_descent_pulls_touching_objects_apart():
    extra, xy, instance = points()
    optimiser = torch.optim.Adam([extra.requires_grad_()], lr=0.1)
    for _ in range(80):
        optimiser.zero_grad()
        instance_loss(extra, xy, instance).backward()
        optimiser.step()
    centres = extra[0, :, 0].detach() * 24 + xy[0, :, 0]
    assert centres[instance[0] == 1].max() + 15 < centres[instance[0] == 2].min()
