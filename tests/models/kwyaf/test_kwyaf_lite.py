import pytest
import torch

from evseg.models.base import Inputs, Model
from evseg.models.registry import build_model
from evseg.models.spec import InputSettings, ModelSpec


@pytest.mark.parametrize(
    "options, shape", [({}, (5, 2, 10, 12)), ({"stride": 2, "instances": True}, (5, 8, 19, 23))]
)
@torch.no_grad()
def test_a_stream_gives_what_a_clip_gives_at_an_odd_size(options, shape):
    torch.manual_seed(0)
    options = {"widths": (8, 8, 16, 16, 32), **options}
    model = build_model(
        ModelSpec("kwyaf-lite", ("a", "b"), ((0, 0, 0),) * 2, InputSettings(), options)
    ).eval()
    clip = Inputs(torch.randn(2, 6, 3, 37, 45), (torch.rand(2, 6, 1, 37, 45) < 0.01).float())
    logits = model(clip)
    assert logits.shape == (2, 3, *shape)
    torch.testing.assert_close(logits, Model.forward(model, clip))
