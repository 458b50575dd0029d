"""The weight encoder: arrays in, the NPU's weight and scale streams out."""

from ethos_cp.npu.u55.weights.encode import encode_scales, encode_weights
from ethos_cp.npu.u55.weights.ordering import Ordering, canonical, stream_shape

__all__ = ["Ordering", "canonical", "encode_scales", "encode_weights", "stream_shape"]
