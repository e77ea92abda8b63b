"""The baselines on frames alone (the ESD paper's Table 1): library decoders on timm's ResNets."""

from dataclasses import dataclass
from typing import Literal

import segmentation_models_pytorch as smp
import timm
from torch import Tensor
from torchvision.models.segmentation.fcn import FCNHead

from evseg.models.baselines.base import PooledBatchNorm, SingleSegmentModel
from evseg.models.spec import ModelSpec

ResNet = Literal["resnet10t", "resnet18", "resnet34", "resnet50", "resnet101"]


class Fcn(SingleSegmentModel):
    """Long et al., 2015, as torchvision builds it: a dilated ResNet and a two-layer head."""

    @dataclass(frozen=True)
    class Options:
        encoder: ResNet = "resnet50"

    needs = ("frame",)
    classifier_name = "head.4"
    stride = 8

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        encoder = timm.create_model(options.encoder, features_only=True, output_stride=self.stride)
        self.encoder = encoder
        self.head = FCNHead(encoder.feature_info.channels()[-1], len(spec.classes))

    def predict(self, frame: Tensor) -> Tensor:
        return self.head(self.encoder(frame)[-1])


class _LibraryNetwork(SingleSegmentModel):
    """The parts of a segmentation_models.pytorch network, less its last upsampling."""

    needs = ("frame",)

    def adopt(self, network: smp.base.SegmentationModel) -> None:
        self.encoder, self.decoder = network.encoder.model, network.decoder
        self.classify = network.segmentation_head[0]

    def predict(self, frame: Tensor) -> Tensor:
        return self.classify(self.decoder([frame, *self.encoder(frame)]))


class UNet(_LibraryNetwork):
    """Ronneberger et al., 2015."""

    @dataclass(frozen=True)
    class Options:
        encoder: ResNet = "resnet34"

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.adopt(smp.Unet(f"tu-{options.encoder}", encoder_weights=None, classes=len(spec.classes)))


class DeepLabV3Plus(_LibraryNetwork):
    """Chen et al., 2018."""

    @dataclass(frozen=True)
    class Options:
        encoder: ResNet = "resnet50"

    stride = 4

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        network = smp.DeepLabV3Plus(f"tu-{options.encoder}", encoder_weights=None, classes=len(spec.classes))
        pooled_branch = network.decoder.aspp[0].convs[-1]
        pooled_branch[2] = PooledBatchNorm(pooled_branch[2].num_features)
        self.adopt(network)
