from dataclasses import replace

import pytest
import torch
from small_models import random_clip, small_model

from evseg.core.errors import InputWarning
from evseg.training.fine_tuning import transfer_weights


def model_of(classes, seed, **options):
    model = small_model("kwyaf-lite", len(classes), widths=[4, 4, 4, 4, 32], segments=1, **options)
    model.spec = replace(model.spec, classes=classes)
    model.head.weight.data.normal_(generator=torch.Generator().manual_seed(seed))
    return model


@torch.no_grad()
def logits(model):
    return model(random_clip(1, 16, 16))[0, 0]


def test_a_class_keeps_its_logits_wherever_it_moves():
    earlier = model_of(("road", "car", "sky"), 0, instances=True)
    model = model_of(("Sky", "bus", "road"), 1, instances=True)
    with pytest.warns(InputWarning, match="for the class bus;"):
        transfer_weights(model, earlier, "earlier")
    torch.testing.assert_close(logits(model)[:, [0, 2, 3, 8]], logits(earlier)[:, [2, 0, 3, 8]])
    assert not torch.allclose(logits(model)[:, 1], logits(earlier)[:, 1], atol=1e-3)


def test_added_instance_channels_and_slices_leave_the_classes_as_they_were():
    earlier, model = model_of(("a", "b"), 0, slices=2), model_of(("a", "b"), 1, slices=4, instances=True)
    with pytest.warns(InputWarning, match="for the instance channels;"):
        transfer_weights(model, earlier, "earlier")
    torch.testing.assert_close(logits(model)[:, :2], logits(earlier)[[0, 0, 1, 1]])


def test_classes_without_names_go_by_id():
    earlier, model = model_of(("a", "b"), 0), model_of(("0", "1"), 1)
    transfer_weights(model, earlier, "earlier")
    torch.testing.assert_close(logits(model), logits(earlier))
