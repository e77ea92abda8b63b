"""Image models with random weights, and a moving square with its exact frames, events and labels."""

import cv2
import numpy as np

from evseg.core.events import Events
from evseg.formats.stored import RecordingWriter

NAMES = {0: "road", 1: "car", 2: "bus", 3: "person"}
WIDTH, HEIGHT, SIDE = 128, 96, 30
FRAME_US, SPEED = 50_000, 80e-6  # pixels a µs


def save_sam(folder):
    import torch
    from transformers import Sam2Config, Sam2Model

    backbone = {
        "model_type": "sam2_hiera_det_model", "hidden_size": 8, "embed_dim_per_stage": [8, 16, 32, 64],
        "blocks_per_stage": [1, 1, 1, 1], "num_attention_heads_per_stage": [1, 1, 1, 1],
        "global_attention_blocks": [], "window_size_per_stage": [4, 4, 2, 2], "image_size": [64, 64],
    }  # fmt: skip
    config = Sam2Config(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": [64, 32, 16, 8],
            "fpn_hidden_size": 32,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": 64, "mask_input_channels": 4},
        mask_decoder_config={
            "hidden_size": 32,
            "mlp_dim": 16,
            "num_attention_heads": 2,
            "iou_head_hidden_dim": 16,
        },
    )
    torch.manual_seed(0)
    Sam2Model(config).save_pretrained(folder)
    return folder


def save_teacher(folder, kind):
    """The semantic network is torn between road, car and bus. The others are sure of a car."""
    import torch
    import transformers as tf

    torch.manual_seed(0)
    resnet = tf.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 8, 8, 8],
        depths=[1] * 4,
        out_features=[f"stage{n}" for n in range(1, 5)],
    )
    small = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 1, "id2label": NAMES}
    if kind == "semantic":
        config = tf.SegformerConfig(
            depths=[1] * 4,
            hidden_sizes=[8] * 4,
            num_attention_heads=[1] * 4,
            decoder_hidden_size=8,
            id2label=NAMES,
        )
        network, processor = tf.SegformerForSemanticSegmentation(config), tf.SegformerImageProcessor(size=64)
        head, bias = network.decode_head.classifier, [9, 9.1, 9.1, 0]
    elif kind == "detector":
        config = tf.DetrConfig(
            backbone_config=resnet, d_model=16, encoder_ffn_dim=8, decoder_ffn_dim=8, **small
        )
        network = tf.DetrForObjectDetection(config)
        processor = tf.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
        head, bias = network.class_labels_classifier, [0, 9, 0, 0, 0]
    else:
        config = tf.Mask2FormerConfig(
            backbone_config=resnet, feature_size=32, mask_feature_size=32, hidden_dim=32,
            encoder_feedforward_dim=8, dim_feedforward=8, **small,
        )  # fmt: skip
        network, processor = (
            tf.Mask2FormerForUniversalSegmentation(config),
            tf.Mask2FormerImageProcessor(size={"height": 64, "width": 64}),
        )
        head, bias = network.class_predictor, [0, 9, 0, 0, 0]
        _make_constant(network.model.pixel_level_module.decoder.mask_projection, [1] * 32)
        embedder = network.model.transformer_module.decoder.mask_predictor.mask_embedder
        _make_constant([one for one in embedder.modules() if isinstance(one, torch.nn.Linear)][-1], [1] * 32)
    _make_constant(head, bias)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def _make_constant(layer, values):
    layer.weight.data.zero_()
    layer.bias.data[:] = layer.bias.new_tensor(values)


class BrightSam:
    """Stands in for SAM where tests need true outlines: the bright pixels in the box, or near the clicks."""

    def __init__(self, *_):
        pass

    def encode(self, image):
        return image[..., 0] > 127

    def segment(self, bright, box=None, points=()):
        y, x = np.indices(bright.shape)
        left, top, right, bottom = box or (0, 0, 0, 0)
        mask = (x >= left) & (x < right) & (y >= top) & (y < bottom)
        for px, py, *sign in points:
            mask[np.hypot(x - px, y - py) < 6] = sign != [0]
        return mask & bright


def square_at(t):
    mask, left = np.zeros((HEIGHT, WIDTH), bool), round(10 + SPEED * t)
    mask[30 : 30 + SIDE, left : left + SIDE] = True
    return mask


def picture_at(t):
    """A bright, textured square that slides over a dark, textured wall."""
    texture = cv2.resize(np.random.default_rng(0).uniform(0, 100, (HEIGHT // 4, WIDTH // 4)), (WIDTH, HEIGHT))
    return np.where(square_at(t), 150 + np.roll(texture, round(SPEED * t), 1), texture).astype(np.uint8)


def write_square(path, frames=17, with_frames=True):
    """Events fall on the square's pixels and on the wall. The bottom 24 rows have none."""
    rng, end = np.random.default_rng(1), (frames - 1) * FRAME_US
    count = 2500 * frames
    x, y, t = (
        rng.integers(0, WIDTH, count),
        rng.integers(0, HEIGHT - 24, count),
        np.sort(rng.integers(0, end, count)),
    )
    with RecordingWriter(path, WIDTH, HEIGHT) as writer:
        writer.add_events(Events(x, y, t, rng.integers(0, 2, count)))
        for time in range(0, end + 1, FRAME_US) if with_frames else ():
            writer.add_frame(time, picture_at(time))
    return path


def outside_by(x, y, t):
    """Pixels from the square's outline, negative inside."""
    return (
        np.maximum(np.abs(x + 0.5 - (10 + SPEED * t + SIDE / 2)), np.abs(y + 0.5 - 30 - SIDE / 2)) - SIDE / 2
    )
