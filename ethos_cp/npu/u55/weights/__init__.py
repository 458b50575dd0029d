"""The weight encoder: arrays in, the NPU's weight and scale streams out."""

from ethos_cp.npu.u55.weights.encode import encode_scales, encode_weights
from ethos_cp.npu.u55.weights.estimate import SizeEstimator
from ethos_cp.npu.u55.weights.ordering import Ordering, canonical

__all__ = ["Ordering", "SizeEstimator", "canonical", "encode_scales", "encode_weights"]
