"""The weight encoder: arrays in, the NPU's weight and scale streams out."""

from ethos_cp.weights.encode import encode_scales, encode_weights
from ethos_cp.weights.estimate import SizeEstimator
from ethos_cp.weights.ordering import Ordering, Traversal, canonical

__all__ = ["Ordering", "SizeEstimator", "Traversal", "canonical", "encode_scales", "encode_weights"]
