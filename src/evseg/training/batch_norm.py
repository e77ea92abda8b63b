"""Batch normalisation's statistics, measured afresh."""

from collections.abc import Iterable

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from evseg.models.base import Inputs, Model


@torch.no_grad()
def measure_batch_statistics(model: Model, clips: Iterable[Inputs]) -> None:
    """Replaces the running statistics of the norms that are not frozen by their mean over `clips`.

    Early in a run they trail far behind the weights, and a model that has learnt would predict one class.
    """
    norms = {m: m.momentum for m in model.modules() if isinstance(m, _BatchNorm) and m.training}
    model.eval()
    for norm in norms:
        norm.train().reset_running_stats()
        norm.momentum = None
    for clip in clips if norms else ():
        model(clip)
    for norm, momentum in norms.items():
        norm.momentum = momentum
