"""Seeded random models and inputs."""

import torch

from evseg.core.palette import default_colours
from evseg.models.base import Inputs
from evseg.models.registry import build_model
from evseg.models.spec import InputSettings, ModelSpec


def small_model(arch, classes=3, bins=3, **options):
    """In evaluation mode, with no bias, scale or running statistic left at its neutral start."""
    torch.manual_seed(0)
    names = tuple(f"class {index}" for index in range(classes))
    model = build_model(ModelSpec(arch, names, default_colours(classes), InputSettings(bins=bins), options))
    for name, weight in model.state_dict().items():
        if weight.is_floating_point() and (weight.ndim == 1 or name.endswith("bias")):
            weight += 0.05 * torch.randn_like(weight)
    return model.eval()


def random_clip(length, height, width, batch=1, density=0.02):
    generator = torch.Generator().manual_seed(1)
    counts = (torch.rand(batch, length, 1, height, width, generator=generator) < density).float()
    return Inputs(counts * torch.randn(batch, length, 3, height, width, generator=generator), counts)
