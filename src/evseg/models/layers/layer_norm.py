"""LayerNorm that stays fast on a GPU when rows are narrow.

torch gives each row a whole block of threads, which for MiT's 32 channels takes a fifth of a training step.
"""

from torch import Tensor, nn

from evseg.models.layers.gpu import on_triton, working_dtype


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        if not on_triton(input):
            return super().forward(input)
        from evseg.models.layers.gpu.layer_norm import Normalise

        return Normalise.apply(input.contiguous(), self.weight, self.bias, self.eps, working_dtype(input))
