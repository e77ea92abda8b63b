"""A trained model, rewritten to do less: adjacent linear maps become one. It can no longer be trained."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from evseg.models.base import Model
from evseg.models.kwyaf.cfm import Head
from evseg.models.layers.neck import Neck


@torch.no_grad()
def folded(model: Model) -> Model:
    """A float32 copy on the CPU that gives the same logits."""
    model = deepcopy(model).to("cpu", torch.float32).eval()
    replace_modules(model, _fold)
    return model.eval().requires_grad_(False)


def replace_modules(parent: nn.Module, replacement: Callable[[nn.Module], nn.Module]) -> None:
    """Puts `replacement(module)` in each module's place, outermost first."""
    for name, child in list(parent.named_children()):
        setattr(parent, name, replaced := replacement(child))
        replace_modules(replaced, replacement)


class FoldedHead(nn.Module):
    """CFM's head with the classifier multiplied into the MLP, which leaves a thirtieth of the work."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        of_skip, of_target = head.classify.weight.chunk(2, 1)
        self.skip, self.target = linear_layer(of_skip, head.classify.bias), linear_layer(of_target, None)
        self.hidden = _composed(head.project, self.target)

    def forward(self, skip: Tensor, target: Tensor, hidden: Tensor) -> Tensor:
        return self.skip(skip) + self.target(target) + self.hidden(hidden)


def _fold(module: nn.Module) -> nn.Module:
    match module:
        case Head():
            return FoldedHead(module)
        case Neck():
            _fold_neck(module)
        case nn.Sequential() if type(module) is nn.Sequential:
            # Positions stay as they are, because some networks slice their sequences.
            for index in range(len(module) - 1):
                conv, norm = module[index], module[index + 1]
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    module[index], module[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
    return module


def _fold_neck(neck: Neck) -> None:
    """Each scale's projection, its share of the fusion and the batch norm after their sum become one map."""
    norm: Any = neck.activate[0]
    pairs: Any = neck.projections
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    scale = linear_layer(gain.diag(), (norm.bias - norm.running_mean * gain) / len(pairs))
    neck.projections = nn.ModuleList(_composed(_composed(*pair), scale) for pair in pairs)
    neck.activate = neck.activate[1:]


def _composed(first: nn.Linear, second: nn.Linear) -> nn.Linear:
    return linear_layer(second.weight @ first.weight, second(first.bias))


def linear_layer(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.clone())
    if bias is not None:
        layer.bias = nn.Parameter(bias.clone())
    return layer
