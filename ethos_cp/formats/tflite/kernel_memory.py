"""What each kernel of TensorFlow Lite Micro takes from the arena. The figures are those of a 32-bit build."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

from flatbuffers import flexbuffers

from ethos_cp.formats.tflite.vocabulary import CUSTOM_OPTIONS, NPU_CUSTOM_CODE
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Op, Tensor

# An operator's parsed options and its kernel's record, each rounded up to 16, with CMSIS-NN's record if that is larger.
_RECORDS = {
    0: "ASSIGN_VARIABLE READ_VARIABLE",
    16: f"{NPU_CUSTOM_CODE} ARG_MAX ARG_MIN CAST LOGISTIC PACK SHAPE SPLIT SPLIT_V TANH UNPACK",
    32: "CALL_ONCE DEQUANTIZE GATHER IF LESS QUANTIZE VAR_HANDLE WHILE",
    48: "CONCATENATION RESHAPE SQUEEZE",
    64: "MUL PAD PADV2 SVDF",
    96: "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D",
    128: "SQUARED_DIFFERENCE STRIDED_SLICE TRANSPOSE_CONV",
    256: "BATCH_MATMUL ELU",
    928: "UNIDIRECTIONAL_SEQUENCE_LSTM",
}
_RECORD_BYTES = {kind: size_bytes for size_bytes, kinds in _RECORDS.items() for kind in kinds.split()}
_USUAL_RECORD_BYTES = 80
_SOFTMAX_TABLE_BYTES = 1026
_CUSTOM_SHARE = 4  # times the bytes of its tensors, which covers the signal kernels' buffers and FFT tables
_DEPTHWISE_BLOCK_BYTES = 496  # for each tap, with Helium


class KernelMemory(NamedTuple):
    """The size of each request."""

    lasting: Sequence[int] = ()
    working: Sequence[int] = ()  # only while the operator runs


def record_bytes(op: Op) -> int:
    return _RECORD_BYTES.get(op.custom_code or op.kind, _USUAL_RECORD_BYTES)


def reference_memory(op: Op, pointer_bytes: int) -> KernelMemory:
    """Beyond its record. An operator that lacks an operand takes none, as its kernel refuses it."""
    with suppress(LookupError):
        return _reference(op, pointer_bytes)
    return KernelMemory()


def optimised_memory(op: Op) -> KernelMemory:
    """The most that CMSIS-NN's kernel takes in addition, with Helium or the DSP extension, built for speed or size."""
    with suppress(LookupError):
        return _optimised(op)
    return KernelMemory()


def _reference(op: Op, pointer_bytes: int) -> KernelMemory:
    kind, inputs, count = op.custom_code or op.kind, op.operands, len(op.inputs) + len(op.outputs)
    if kind == NPU_CUSTOM_CODE:  # an address and a size for each tensor
        return KernelMemory(working=[8 * count, pointer_bytes * count])
    if kind == "TFLite_Detection_PostProcess":
        return KernelMemory(working=list(_detection_buffers(op)))
    if op.kind == "CUSTOM":
        computed_bytes = sum(tensor.size_bytes or 0 for tensor in (*inputs, *op.outputs) if tensor.data is None)
        return KernelMemory([_CUSTOM_SHARE * computed_bytes], [computed_bytes])
    result = op.outputs[0]
    if kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        is_per_channel = kind != "FULLY_CONNECTED" or _scale_count(inputs[1]) > 1
        unpacked = [inputs[1].size] * (inputs[1].dtype == "int4")
        return KernelMemory([4 * result.shape[-1]] * 2 * is_per_channel, unpacked)
    if kind == "TRANSPOSE_CONV":
        sums = [8 * result.size, 8 * result.shape[-1]] if result.dtype == "int16" else [4 * result.size]
        return KernelMemory([4 * result.shape[-1]] * 2, sums)
    if kind == "BATCH_MATMUL":  # transposed copies
        turned = op.options.get("adj_x"), not op.options.get("adj_y")
        return KernelMemory([tensor.size_bytes or 0 for tensor in compress(inputs, turned)])
    if kind == "SVDF":
        return KernelMemory(working=[4 * inputs[0].shape[0] * inputs[1].shape[0], 4 * result.size])
    if kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        cell = [tensor for tensor in inputs if tensor.is_variable][-1]
        return KernelMemory(working=[cell.size_bytes or 0] * 4)
    if kind in ("MEAN", "SUM", "MIRROR_PAD") or kind.startswith("REDUCE_"):
        indices = [4 * max(len(inputs[0].shape), inputs[1].size)] * 2
        return KernelMemory(working=indices + [4 * result.size] * (kind in ("MEAN", "SUM")))
    if kind == "ADD_N":
        return KernelMemory(working=[pointer_bytes * count])
    return KernelMemory([_SOFTMAX_TABLE_BYTES] * 2 * (kind == "SOFTMAX" and inputs[0].dtype == "int16"))


def _optimised(op: Op) -> KernelMemory:
    source, depth = op.operands[2 if op.kind == "TRANSPOSE_CONV" else 0], op.outputs[0].shape[-1]
    if source.dtype not in ("int8", "int16"):
        return KernelMemory()
    if op.kind == "AVERAGE_POOL_2D":
        return KernelMemory(working=[4 * depth])
    weights, wide = op.operands[1], source.dtype == "int16"
    if op.kind == "CONV_2D":  # four columns of inputs, of all groups
        taps = math.prod(weights.shape[1:3])
        return KernelMemory(working=[4 * round_up(taps * source.shape[-1], 16) << wide])
    if op.kind == "DEPTHWISE_CONV_2D":
        taps = math.prod(weights.shape[1:3])
        return KernelMemory(working=[max(_DEPTHWISE_BLOCK_BYTES * taps, (8 if wide else 2) * weights.size + 8)])
    if op.kind == "FULLY_CONNECTED":  # a sum of weights for each output, or the buffers of a convolution in its place
        return KernelMemory([4 * depth], [8 * depth, 4 * weights.shape[-1]] * (op.outputs[0].size > depth or wide))
    if op.kind == "TRANSPOSE_CONV" and not wide:
        stride = max(op.options["stride_h"], op.options["stride_w"])
        _, height, width, channels = (weights.shape[axis] for axis in range(4))
        rows_bytes = 4 * depth * (source.shape[2] * stride + width) * max(height, stride)
        return KernelMemory(working=[max(rows_bytes, 4 * round_up(height * width * channels, 16)), weights.size])
    if op.kind == "SVDF":
        return KernelMemory([4 * weights.shape[0]])
    if op.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return KernelMemory([(8 if wide else 4) * depth] * 8)
    return KernelMemory(working=[4 * max(op.outputs[0].shape)] * (op.kind == "BATCH_MATMUL"))


def _scale_count(tensor: Tensor) -> int:
    return len(tensor.quantisation.scales) if tensor.quantisation else 0


def _detection_buffers(op: Op) -> Iterator[int]:
    boxes, classes, detections = op.operands[0].shape[1], op.operands[1].shape[2], 0
    with suppress(ArithmeticError, LookupError, RecursionError, TypeError, ValueError, struct.error):
        detections = max(0, int(flexbuffers.GetRoot(op.options[CUSTOM_OPTIONS]).AsMap["max_detections"].AsInt))
    words = 1, 4, classes, 1, 1, 1, *[detections] * 3, max(classes, detections), min(boxes, detections)
    yield from (4 * boxes * count for count in words)
