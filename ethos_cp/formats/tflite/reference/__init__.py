"""Runs TFLite's reference kernels: TensorFlow Lite Micro's wherever it has any, and otherwise LiteRT's."""
