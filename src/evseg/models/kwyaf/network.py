"""Know Where You Are From (Li et al., AAAI 2025): encoder, neck, SME with ER²SM, and the CFM decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from evseg.models.base import ClipModel, Encoded, Inputs
from evseg.models.kwyaf.cfm import CoarseToFineMining
from evseg.models.kwyaf.sme import Design, SequentialMotionEncoding
from evseg.models.layers.encoders import build_encoder, padded
from evseg.models.layers.neck import Neck
from evseg.models.spec import ModelSpec

CHANNELS = 256


class Kwyaf(ClipModel):
    @dataclass(frozen=True)
    class Options:
        encoder: str = "mit_b0"
        """mit_b0 to mit_b5, or a timm model."""
        motion: Literal[Design, "none"] = "chain"
        """Table 4's rows C, B and A are "chain", "next" and "previous". "none" leaves SME out."""
        window: int = 7
        """LWM's size m in Table 5; 0 turns LWM off."""
        reliable: bool = True
        """RRS in Table 5."""
        residual: bool = True
        """Add F to Eq. 2, as the authors' code does."""

    needs = ("grid", "counts")
    classifier_name = "decoder.head.classify"
    segments = 4
    stride = 8

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.encoder, scales = build_encoder(options.encoder, spec.inputs.channels)
        self.neck = Neck(scales, CHANNELS, self.stride)
        self.sme = None
        if options.motion != "none":
            self.sme = SequentialMotionEncoding(
                CHANNELS, options.window, options.reliable, options.residual, options.motion
            )
        self.decoder = CoarseToFineMining(CHANNELS, len(spec.classes))

    def encode(self, inputs: Inputs) -> Encoded:
        assert inputs.grid is not None and inputs.counts is not None
        features = self.neck(self.encoder(padded(inputs.grid)), *inputs.grid.shape[-2:])
        return self.sme.prepare(features, inputs.counts, self.stride) if self.sme else (features,)

    def decode(self, history: Sequence[Encoded]) -> Tensor:
        features = [segment[0] for segment in history]
        refined = self.sme(history) if self.sme else features
        return self.decoder(refined, skip=features[-1]).permute(0, 3, 1, 2)[:, None]
