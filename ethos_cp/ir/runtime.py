"""Facts about how TensorFlow Lite Micro uses the arena, and reads weights."""

from ethos_cp.ir.graph import Op

# Their reference or CMSIS-NN kernels request working memory, or they run a subgraph whose tensors the runtime places.
_TAKE_MEMORY = {
    "ADD_N",
    "AVERAGE_POOL_2D",
    "BATCH_MATMUL",
    "CALL_ONCE",
    "CONV_2D",
    "CUSTOM",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "IF",
    "MAX_POOL_2D",
    "MEAN",
    "MIRROR_PAD",
    "SUM",
    "SVDF",
    "TRANSPOSE_CONV",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "WHILE",
}


def takes_working_memory(op: Op) -> bool:
    """The runtime puts such memory in any gap between the tensors that this or a later operator lists."""
    return op.kind in _TAKE_MEMORY or op.kind.startswith("REDUCE_")


def weight_zero_point(op: Op) -> int:
    """What the reference takes off the operator's second input. Convolutions ignore that of signed weights."""
    weights = op.operands[1]
    if weights.quantisation is None:
        return 0
    is_matrix = op.kind in ("BATCH_MATMUL", "FULLY_CONNECTED") and len(weights.quantisation.scales) == 1
    return weights.quantisation.zero_point if is_matrix or weights.dtype == "uint8" else 0
