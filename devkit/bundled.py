"""The models in models/. Their weights are seeded, not trained."""

from pathlib import Path

import numpy as np

from devkit.builder import Builder
from devkit.tosa.builder import TosaBuilder
from ethos_cp.ir.graph import Tensor

MODELS = Path(__file__).parent.parent / "models"


def _picture(b: Builder, side: int) -> Tensor:
    """An input whose samples also have patches, harsh noise, black and white, to widen the calibrated ranges."""
    picture = b.input((1, side, side, 3))
    y, x, channel = np.indices(picture.shape[1:])
    b.samples[picture][1] = 2 * np.sin(9 * y / side + channel) + 2 * np.sin(5 * x / side)
    b.samples[picture][2] = b.rng.choice([-3.7, 4.2], picture.shape)
    b.samples[picture][3] = -3.5
    b.samples[picture][4] = 4
    return picture


def tiny_mobilenet() -> bytes:
    """Inverted residuals. Their wide early tensors make SRAM and cycles trade off."""
    b = Builder(seed=1)

    def block(x: Tensor, expanded: int, channels: int, stride: int = 1) -> Tensor:
        wide = b.depthwise(b.conv(x, expanded, activation="RELU6"), 3, stride, activation="RELU6")
        narrow = b.conv(wide, channels)
        return b.add(x, narrow) if narrow.shape == x.shape else narrow

    x = b.unary("HARD_SWISH", b.conv(_picture(b, 96), 8, 3, stride=2))
    for expanded, channels, stride in ((32, 16, 2), (48, 16, 1), (48, 24, 2), (64, 24, 1), (64, 32, 2)):
        x = block(x, expanded, channels, stride)
    features = b.mean(b.unary("HARD_SWISH", b.conv(x, 64)))
    return b.build(b.softmax(b.fully_connected(features, 10)))


def tiny_resnet() -> bytes:
    """Plain convolutions, with a branch round each pair."""
    b = Builder(seed=2)
    x = b.conv(_picture(b, 32), 16, 3, activation="RELU")
    for channels, stride in ((16, 1), (24, 2), (32, 2)):
        branch = b.conv(b.conv(x, channels, 3, stride, activation="RELU"), channels, 3)
        x = b.add(x if stride == 1 else b.conv(x, channels, 1, stride), branch, "RELU")
    return b.build(b.softmax(b.fully_connected(b.average_pool(x, 8), 10)))


def tiny_keywords() -> bytes:
    """Depthwise separable convolutions over a second of audio features, with 16-bit activations."""
    b = Builder("int16", seed=3)
    x = b.conv(b.reshape(b.input((1, 490)), (1, 49, 10, 1)), 32, (10, 4), stride=2, activation="RELU")
    for _ in range(3):
        x = b.conv(b.depthwise(x, activation="RELU"), 32, activation="RELU")
    return b.build(b.softmax(b.fully_connected(b.average_pool(x, (25, 5)), 12)))


def tiny_convnet() -> bytes:
    """In TOSA, as ExecuTorch spells a network: each layer has a 32-bit result and a RESCALE."""
    b = TosaBuilder(seed=4)
    b.rounding = "SINGLE_ROUND"

    def layer(kind: str, x: Tensor, weight_shape: tuple[int, ...], depth: int, pad: int = 0) -> Tensor:
        window = {"pad": (pad,) * 4, "stride": (1, 1), "dilation": (1, 1), "acc_type": "int32"}
        zero, weights = b.constant([0], "int8"), b.random(weight_shape)
        sums = b.op(kind, x, weights, b.constant(np.zeros(depth), "int32"), zero, zero, **window)
        return b.rescale(sums, "int8", (weights.size / depth) ** -0.5 / 100, (0, 0), scale32=True)

    x = layer("CONV2D", b.input((1, 32, 32, 3)), (16, 3, 3, 3), 16, pad=1)
    x = b.op("MAX_POOL2D", x, kernel=(2, 2), stride=(2, 2), pad=(0,) * 4)
    x = layer("CONV2D", layer("DEPTHWISE_CONV2D", x, (3, 3, 16, 1), 16, pad=1), (8, 1, 1, 16), 8)
    return b.build(layer("CONV2D", b.reshape(x, (1, 1, 1, x.size)), (10, 1, 1, x.size), 10))


GENERATORS = {f"{model.__name__}.tflite": model for model in (tiny_mobilenet, tiny_resnet, tiny_keywords)}
TOSA_GENERATORS = {"tiny_convnet.tosa": tiny_convnet}
