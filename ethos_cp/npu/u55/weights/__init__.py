"""The weight encoder: arrays in, the NPU's weight and scale streams out."""

from ethos_cp.npu.u55.weights.encode import encode_scales, encode_weights
from ethos_cp.npu.u55.weights.estimate import SizeEstimator
from ethos_cp.npu.u55.weights.ordering import Ordering, Traversal, canonical

__all__ = ["Ordering", "SizeEstimator", "Traversal", "canonical", "encode_scales", "encode_weights"]
