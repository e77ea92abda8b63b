"""What every architecture offers to training, streaming and export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from evseg.core.errors import InputError
from evseg.models.spec import InputSettings, ModelSpec, Output

State = tuple[Tensor, ...]
Encoded = tuple[Tensor, ...]


class Inputs(NamedTuple):
    """One segment as [B, C, H, W] tensors, or a clip as [B, T, C, H, W]. What a model does not need is None.

    `grid` is the encoded events, `counts` the number of events at each pixel, `frame` RGB from 0 to 1.
    """

    grid: Tensor | None = None
    counts: Tensor | None = None
    frame: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> "Inputs":
        return Inputs(*(None if part is None else change(part) for part in self))

    def segment(self, index: int) -> "Inputs":
        return self.map(lambda clip: clip[:, index])

    def to(self, like: Tensor) -> "Inputs":
        """With the device and the precision of `like`."""
        return self.map(lambda part: part.to(like))


class Model(nn.Module):
    """A network that turns each segment, and what it remembers of earlier ones, into logits.

    Logits are [B, slices, channels, ceil(H / stride), ceil(W / stride)] for any H and W. The slices divide
    the window equally in time. The channels are the classes, followed by an instance model's own.
    """

    @dataclass(frozen=True)
    class Options:
        """An architecture's settings. Recipes set them, and the model file stores them."""

    needs: tuple[str, ...] = ("grid",)
    """The fields of `Inputs` that this architecture reads."""
    default_inputs: ClassVar[InputSettings] = InputSettings()
    classifier_name: ClassVar[str] = "classifier"
    """The layer that gives the logits. Its weight and bias have a row for each channel of each slice."""
    segments: int = 1
    """How many segments one mask depends on."""
    stride: int = 1
    slices: int = 1
    instances: bool = False
    output: Output = "classes"
    """With "picture", the one channel of logits is log intensity."""
    encoder: nn.Module

    def __init__(self, spec: ModelSpec, options: Any) -> None:
        super().__init__()
        self.spec, self.options = spec, options

    @property
    def spec(self) -> ModelSpec:
        if self._spec.output == "features":
            return self._spec
        return replace(self._spec, output="instances" if self.instances else self.output)

    @spec.setter
    def spec(self, spec: ModelSpec) -> None:
        self._spec = spec

    def encoders(self) -> tuple[nn.Module, ...]:
        """What pretrained weights fill."""
        if not hasattr(self, "encoder"):
            raise InputError(f"{self.spec.arch} has no `encoder`. Give it one, or leave the weights out.")
        return (self.encoder,)

    def classifier_rows(self) -> dict[str, Tensor]:
        """The classifier's parameters by name, as views [slices, channels, ...]. Empty if none is named."""
        prefix = f"{self.classifier_name}."
        own = {name: weight for name, weight in self.named_parameters() if name.startswith(prefix)}
        return {name: weight.data.unflatten(0, (self.slices, -1)) for name, weight in own.items()}

    def empty_inputs(self, batch: int, height: int, width: int) -> Inputs:
        channels = {"grid": self.spec.inputs.channels, "counts": 1, "frame": 3}
        like = next(self.parameters())
        return Inputs(**{name: like.new_zeros(batch, channels[name], height, width) for name in self.needs})

    def initial_state(self, batch: int, height: int, width: int) -> State:
        """The state before the first segment: that of a history of empty segments."""
        return ()

    def step(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        """The logits of one new segment, and the next state, whose shapes never change."""
        raise NotImplementedError

    def forward(self, clip: Inputs) -> Tensor:
        """Logits [B, T - segments + 1, slices, channels, h, w] for the segments with a whole history."""
        batch, length, _, height, width = getattr(clip, self.needs[0]).shape
        state, logits = self.initial_state(batch, height, width), []
        for index in range(length):
            latest, state = self.step(clip.segment(index), state)
            logits.append(latest)
        return torch.stack(logits[self.segments - 1 :], dim=1)

    def class_logits(self, clip: Mapping[str, Tensor]) -> Tensor:
        """[B, classes, H, W], or with time slices [B, classes, slices, H, W], for a `ClipDataset` batch."""
        inputs = Inputs(**clip).to(next(self.parameters()))
        logits = self(inputs)[:, -1, :, : len(self.spec.classes)]
        return self.upsample(logits, *clip[self.needs[0]].shape[-2:]).transpose(1, 2).squeeze(2)

    def upsample(self, logits: Tensor, height: int, width: int) -> Tensor:
        """Logits [..., channels, h, w] at the input's size."""
        if self.stride == 1:
            return logits
        scaled = interpolate(logits.flatten(0, -4), scale_factor=self.stride, mode="bilinear")
        return scaled[..., :height, :width].unflatten(0, logits.shape[:-3])


class ClipModel(Model):
    """A model whose mask is a function of the last `segments` segments, each of which is encoded once.

    The state is the encoded segments before this one, so a stream gives exactly what a clip gives. Neither
    half has any memory, which lets a back end work on several windows at once.
    """

    def encode(self, inputs: Inputs) -> Encoded:
        """All that depends on one segment alone, as tensors whose first axis is the batch."""
        raise NotImplementedError

    def decode(self, history: Sequence[Encoded]) -> Tensor:
        """The logits of the last of `segments` encoded segments, oldest first."""
        raise NotImplementedError

    def initial_state(self, batch: int, height: int, width: int) -> State:
        if self.segments == 1:
            return ()
        return tuple(self.encode(self.empty_inputs(batch, height, width))) * (self.segments - 1)

    def step(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        latest = tuple(self.encode(inputs))
        kept, size = (*state, *latest), len(latest)
        return self.decode([kept[i : i + size] for i in range(0, len(kept), size)]), kept[size:]

    def forward(self, clip: Inputs) -> Tensor:
        batch, length = getattr(clip, self.needs[0]).shape[:2]
        targets = length - self.segments + 1
        flat = clip.map(lambda part: part.transpose(0, 1).flatten(0, 1))
        by_time = [part.split(batch) for part in self.encode(flat)]
        history = [tuple(_joined(part[i : i + targets]) for part in by_time) for i in range(self.segments)]
        return self.decode(history).unflatten(0, (targets, batch)).transpose(0, 1)


def channels_last(model: Model) -> Model:
    """With its 2-D kernels laid out as they run fastest. torch's own conversion fails on 3-D ones."""
    for weight in model.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    return model


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))
