"""The kernels that TensorFlow Lite Micro has, and their types. A test holds the table to the installed runtime."""

from collections.abc import Iterable

from ethos_cp.ir.control import callees
from ethos_cp.ir.graph import Op
from ethos_cp.ir.image import Image, NpuCall

# Operators by the types of their data. `a>b` is from a to b, or for an operator with weights, a with weights of b.
_ROWS = {
    "*": "ASSIGN_VARIABLE BROADCAST_TO CALL_ONCE IF READ_VARIABLE RESHAPE SHAPE SQUEEZE VAR_HANDLE WHILE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    "int32 int64": "BROADCAST_ARGS",
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": """ADD_N BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER GATHER_ND HARD_SWISH
        L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND
        SPACE_TO_DEPTH""",
    "float32 int8 int16": """ABS AVERAGE_POOL_2D EXPAND_DIMS LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6
        RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH TRANSPOSE""",
    "float32 int8 int32": "DIV FILL",
    "float32 int8 int16 int32": "ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB UNPACK",
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 uint8 int16 int32 int64 bool": "REVERSE_V2",
    "float32>int32 int8>int32": "ARG_MAX ARG_MIN",
    "int8>float32 uint8>float32 int16>float32": "DEQUANTIZE",
    """float32>int8 float32>int16 int8>int8 int8>uint8 int8>int16 int8>int32 uint8>int8 int16>int8 int16>int16
        int16>int32 int32>int8 int32>int16""": "QUANTIZE",
    "float32>float32 int8>int8": "SVDF",
    "float32>float32 int8>int8 int16>int16": "BATCH_MATMUL",
    "float32>float32 int8>int8 int16>int8": "TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM",
    "float32>float32 int8>int8 int8>int4 int16>int8": "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED",
}
_CAST_TYPES = ("float32", "int8", "int16", "int32", "uint32", "bool")
TYPES = {kind: set(types.split()) for types, kinds in _ROWS.items() for kind in kinds.split()}
TYPES["CAST"] = {f"{source}>{result}" for source in _CAST_TYPES for result in _CAST_TYPES}

_CONVERSIONS = ("ARG_MAX", "ARG_MIN", "CAST", "DEQUANTIZE", "QUANTIZE")
_DATA_INPUTS = {
    "EMBEDDING_LOOKUP": 1,
    "FILL": 1,
    "SELECT_V2": 1,
    "SPLIT": 1,
    "TRANSPOSE_CONV": 2,
}  # others have it at 0

# Methods of MicroMutableOpResolver, less their `Add`. That of any other builtin operator is its name in camel case.
_SIGNAL_OPERATORS = """Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction
    FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window"""
_CUSTOM_METHODS = {
    "ethos-u": "EthosU",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    **{f"Signal{name}": name for name in _SIGNAL_OPERATORS.split()},
}
_BUILTIN_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}


def resolver_method(op: Op) -> str | None:
    """None if the resolver has none for this operator."""
    if op.kind == "CUSTOM":
        return _CUSTOM_METHODS.get(op.custom_code or "")
    return _BUILTIN_METHODS.get(op.kind, op.kind.title().replace("_", "")) if op.kind in TYPES else None


def missing_kernels(ops: Iterable[Op]) -> list[str]:
    """Each operator that Micro lacks, with the types if it lacks only those: `CAST from uint8 to int32`."""
    return list(dict.fromkeys(filter(None, map(_missing, ops))))


def _missing(op: Op) -> str | None:
    if resolver_method(op) is None:
        return f"the custom operator {op.custom_code}" if op.kind == "CUSTOM" else op.kind
    known, position = TYPES.get(op.kind, {"*"}), _DATA_INPUTS.get(op.kind, 0)
    if "*" in known or len(op.operands) <= position or not op.outputs:
        return None
    data = op.operands[position].dtype
    if op.kind in _CONVERSIONS:
        result = op.outputs[0].dtype
        return None if f"{data}>{result}" in known else f"{op.kind} from {data} to {result}"
    if any(">" in types for types in known) and len(op.operands) > 1:
        weights = op.operands[1].dtype
        return None if f"{data}>{weights}" in known else f"{op.kind} of {data} with {weights} weights"
    return None if data in known else f"{op.kind} of {data}"


def describe_missing(missing: Iterable[str]) -> str:
    return (
        f"TensorFlow Lite Micro cannot run this file, as it has no kernel for {', '.join(missing)}. "
        "Change the model, link your own kernels, or run it in LiteRT"
    )


def is_unloadable(image: Image) -> bool:
    """Whether a signature other than the first calls the NPU.

    Micro works out working memory only for the subgraphs that the first one runs. For any other's, it then writes
    through a pointer that it never set.
    """
    reached = [0]
    for number in reached:
        ops = (step for step in image.subgraphs[number].steps if isinstance(step, Op))
        reached += [callee for op in ops for callee in callees(op) if callee in image.later and callee not in reached]
    others = (subgraph for number, subgraph in image.later.items() if number not in reached)
    return any(isinstance(step, NpuCall) for subgraph in others for step in subgraph.steps)


UNLOADABLE = (
    "TensorFlow Lite Micro runs only a model's first signature, and crashes in AllocateTensors() if another calls the "
    "NPU, whichever compiler made the file. Run it in LiteRT, or compile each signature alone with --signature NAME"
)
