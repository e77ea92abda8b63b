from copy import deepcopy

import pytest
import torch
from torch import nn

from evseg.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_updates_come_close_to_the_orthogonal_factor_of_their_svd(dtype):
    torch.manual_seed(0)
    updates = [torch.randn(shape) for shape in [(16, 8, 3, 3), (40, 16), (16, 50, 1, 1), (24, 90)]]
    for update, result in zip(updates, orthogonalised(updates, dtype), strict=True):
        left, _, right = torch.linalg.svd(update.flatten(1), full_matrices=False)
        assert torch.linalg.matrix_norm(result.flatten(1) - left @ right, 2) < 0.35


@pytest.mark.skipif("Muon" not in dir(torch.optim), reason="this torch has no Muon to compare with")
def test_a_hidden_matrix_moves_as_under_torchs_muon():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(4, 32), nn.Linear(32, 16), nn.Linear(16, 2))
    start, theirs = ours[1].weight.detach().clone(), deepcopy(ours[1].weight)
    optimiser = Muon([{"params": [layer.weight for layer in ours], "weight_decay": 0.1}], 0.01, torch.float32)
    reference = torch.optim.Muon([theirs], 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        ours[1].weight.grad = theirs.grad = torch.randn_like(theirs)
        optimiser.step()
        reference.step()
    assert (ours[1].weight - theirs).norm() < 0.05 * (theirs - start).norm()
