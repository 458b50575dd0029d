"""Facts about how TensorFlow Lite Micro uses the arena."""

from collections.abc import Sequence

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor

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


def initial_state(tensor: Tensor) -> Array:
    """What the runtime puts in a variable tensor."""
    zero = tensor.quantisation.zero_point if tensor.quantisation and tensor.dtype == "int8" else 0
    return np.full(tensor.shape, np.array(zero).astype(tensor.dtype))


def variable_names(ops: Sequence[Op]) -> dict[Tensor, tuple[object, object]]:
    """For each handle. A resource variable goes by its container and its name, in every subgraph."""
    handles = (op for op in ops if op.kind == "VAR_HANDLE")
    return {t: (op.options.get("container"), op.options.get("shared_name")) for op in handles for t in op.outputs}


def resource_variables(ops: Sequence[Op]) -> dict[object, int]:
    """The bytes of each."""
    names = variable_names(ops)
    sizes: dict[object, int] = dict.fromkeys(names.values(), 0)
    for op in ops:
        if op.kind == "ASSIGN_VARIABLE" and len(op.operands) == 2 and (name := names.get(op.operands[0])):
            sizes[name] = max(sizes[name], op.operands[1].size_bytes or 0)
    return sizes
