"""Muon (Jordan et al., 2024): momentum that is made orthogonal before it is applied. It suits short runs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)
_NARROWEST = 16


class Muon(torch.optim.AdamW):
    """AdamW's groups and learning rates, but hidden matrices and kernels take Muon's step instead.

    That step is computed in `dtype`. torch's own Muon takes no convolution kernels.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float, dtype: torch.dtype) -> None:
        super().__init__(groups, lr, fused=True)
        self._dtype = dtype
        self._group_of = {p: group for group in self.param_groups for p in group["params"] if p.ndim > 1}
        inner = list(self._group_of)[1:-1]  # The first layer and the classifier do better with AdamW.
        self._hidden = [p for p in inner if min(len(p), p[0].numel()) >= _NARROWEST]

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        weights = [p for p in self._hidden if p.grad is not None]
        gradients = [p.grad for p in weights if p.grad is not None]
        for weight in weights:
            weight.grad = None  # AdamW passes over these
        super().step()
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        if weights:
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            updates = orthogonalised(torch._foreach_lerp(gradients, momenta, _MOMENTUM), self._dtype)
            groups = [self._group_of[weight] for weight in weights]
            torch._foreach_mul_(weights, [1 - group["lr"] * group["weight_decay"] for group in groups])
            for weight, update, group in zip(weights, updates, groups, strict=True):
                # This gives the step the size of AdamW's (Liu et al., 2025).
                weight.add_(update, alpha=-0.2 * group["lr"] * max(len(weight), weight[0].numel()) ** 0.5)


def orthogonalised(updates: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Each update with its singular values near 1."""
    matrices = [update.flatten(1) for update in updates]
    batches, results = defaultdict(list), list(updates)
    for index, matrix in enumerate(matrices):
        # A GPU pays for each call, so matrices of equal rank are padded into one. A CPU pays for padding.
        batches[min(matrix.shape), 0 if matrix.is_cuda else max(matrix.shape)].append(index)
    for (rank, _), indices in batches.items():
        tall = [matrices[i].T if len(matrices[i]) == rank else matrices[i] for i in indices]
        batch = _newton_schulz(pad_sequence(tall, batch_first=True), dtype)
        for i, before, padded in zip(indices, tall, batch, strict=True):
            after = padded[: len(before)]
            results[i] = (after.T if len(matrices[i]) == rank else after).reshape(updates[i].shape)
    return results


def _newton_schulz(tall: Tensor, dtype: torch.dtype) -> Tensor:
    a, b, c = _QUINTIC
    x = (tall / (tall.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(5):
        gram = x.mT @ x
        x = torch.baddbmm(x, x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), beta=a)
    return x
