"""The loss of an instance model's own channels, on sampled points. models/instances.py describes them."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from evseg.models.instances import EMBEDDING, LOG_SHARPNESS, SEED, UNIT

MAX_OBJECTS = 16
"""Objects of one window beyond this many are left out of the loss."""
_ASSIGNMENT_WEIGHT, _OFFSET_WEIGHT, _VARIANCE_WEIGHT, _SEED_WEIGHT = 0.5, 0.15, 0.2, 0.3


def instance_loss(extra: Tensor, xy: Tensor, instance: Tensor) -> Tensor:
    """`extra` [B, N, 6] is read at the points `xy` [B, N, 2] of B windows.

    `instance` [B, N] holds any ids: 0 is background, and negative ids are ignored.
    """
    position, member = xy / UNIT, _membership(instance)
    on_object, size = member.sum(1), member.sum(2, keepdim=True)
    present, share = (size > 0).squeeze(2), member / size.clamp(min=1)
    weight = share.sum(1) / present.sum().clamp(min=1)  # every object counts alike, whatever its size

    embedding = extra[..., EMBEDDING] + pad(position, (0, 2))
    log_sharpness = share @ extra[..., LOG_SHARPNESS, None]
    distance = (embedding[:, None] - (share @ embedding)[:, :, None]).square().sum(3)
    log_affinity = -log_sharpness.clamp(-4, 4).exp() * distance
    affinity = log_affinity.exp()

    lovasz = (_lovasz(affinity * on_object[:, None], member) * present).sum() / present.sum().clamp(min=1)
    logits = log_affinity.clamp(min=-30) - 100 * ~present[..., None]
    assignment = -logits.log_softmax(1).mul(member).sum(1)
    offset = (embedding[..., :2] - member.mT @ (share @ position)).abs().sum(2)
    variance = (extra[..., LOG_SHARPNESS] - (member * log_sharpness.detach()).sum(1)).square()
    seed = binary_cross_entropy_with_logits(
        extra[..., SEED], (affinity.detach() * member).sum(1), reduction="none"
    )
    on_objects = _ASSIGNMENT_WEIGHT * assignment + _OFFSET_WEIGHT * offset + _VARIANCE_WEIGHT * variance
    on_objects = on_objects + _SEED_WEIGHT * seed
    return lovasz + (weight * on_objects).sum() + _SEED_WEIGHT * (seed * (instance == 0)).mean()


def _membership(instance: Tensor) -> Tensor:
    """[B, MAX_OBJECTS, N]: 1 where a point belongs to a window's k-th object."""
    ids, order = instance.clamp(min=0).sort(1)
    rank = (ids != pad(ids, (1, -1))).cumsum(1)
    rank = torch.empty_like(rank).scatter_(1, order, rank)
    return (rank[:, None] == torch.arange(1, MAX_OBJECTS + 1, device=rank.device)[:, None]).float()


def _lovasz(probability: Tensor, truth: Tensor) -> Tensor:
    """The Lovász extension of 1 - IoU over the last axis (Berman et al., 2018)."""
    errors = (truth - probability).abs()
    with torch.no_grad():
        order = errors.argsort(-1, descending=True)
        hits, total = truth.gather(-1, order), truth.sum(-1, keepdim=True)
        missed = 1 - (total - hits.cumsum(-1)) / (total + (1 - hits).cumsum(-1))
        steps = torch.empty_like(missed).scatter_(-1, order, missed - pad(missed, (1, -1)))
    return (errors * steps).sum(-1)
