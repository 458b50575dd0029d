"""Refuses models that parse, but that there is no sense in compiling."""

from ethos_cp.errors import InputError
from ethos_cp.formats.limits import MAX_TENSOR_BYTES
from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.subgraphs import require_no_recursion, require_one_caller
from ethos_cp.formats.tflite.vocabulary import listed
from ethos_cp.formats.wiring import require_wired
from ethos_cp.ir.graph import Graph, Tensor

_QUANTISED_DTYPES = ("int8", "uint8", "int16")
_WEIGHTED = (
    *("BATCH_MATMUL", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"),
    *(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        "LSTM",
        "RNN",
        "SVDF",
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        "UNIDIRECTIONAL_SEQUENCE_RNN",
    ),
)


def require_compilable(source: TfliteFile) -> None:
    graph = source.graph
    if not graph.ops or not graph.outputs:
        raise InputError(f"the model has no {'outputs' if graph.ops else 'operators'}: export it again")
    if source.calls_npu:
        raise InputError("the model is already compiled for an Ethos-U NPU: give the .tflite file it was made from")
    require_plannable(source, 0)
    for later in source.subgraphs[1:]:
        require_wired(later)
    require_no_recursion(source)


def require_plannable(source: TfliteFile, number: int) -> None:
    graph = source.subgraphs[number]
    _require_fixed_inputs(source, number)
    require_one_caller(source, number)
    for tensor in _tensors(graph):
        _require_sound(tensor)
    require_wired(graph)


def _tensors(graph: Graph) -> list[Tensor]:
    return list(dict.fromkeys([*graph.inputs, *(t for op in graph.ops for t in (*op.operands, *op.outputs))]))


def require_quantised(source: TfliteFile) -> None:
    """Lets through a front end that takes integers and has some float steps, but no float layer with weights."""
    activations = [tensor for graph in source.subgraphs for tensor in _tensors(graph) if tensor.data is None]
    if any(tensor.dtype in _QUANTISED_DTYPES and tensor.quantisation for tensor in activations):
        return
    weighed = (tensor for op in source.all_ops if op.kind in _WEIGHTED for tensor in op.outputs)
    if any("float" in tensor.dtype for tensor in (*source.graph.inputs, *weighed)):
        raise InputError(
            "this is a float model, and the NPU runs only integers. Quantise both weights and activations: on the "
            "TFLiteConverter, set optimizations = [tf.lite.Optimize.DEFAULT], a representative_dataset, and "
            "target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]. Or give --allow-float, for a file "
            "that runs wholly on the CPU"
        )


def _require_fixed_inputs(source: TfliteFile, number: int) -> None:
    """Inner tensors do not count: converters mark many as dynamic only because the batch is."""
    subgraph = source.model.subgraphs[number]
    for index in listed(subgraph.inputs):
        signature = listed(subgraph.tensors[index].shapeSignature)
        if min(signature[1:], default=0) < 0:
            raise InputError(
                f"input {source.tensor_lists[number][index].name!r} has the dynamic shape {signature}, and only the "
                "batch may be dynamic: export the model with fixed dimensions"
            )


def _require_sound(tensor: Tensor) -> None:
    described = f"tensor {tensor.name!r}, {tensor.dtype}{list(tensor.shape)},"
    if (size_bytes := tensor.size_bytes or tensor.size) > MAX_TENSOR_BYTES:
        raise InputError(
            f"{described} takes {size_bytes:,} bytes, and the limit is {MAX_TENSOR_BYTES:,}: use a smaller input"
        )
    if tensor.quantisation and (count := len(tensor.quantisation.scales)) > 1:
        axis = tensor.quantisation.axis if len(tensor.shape) > 1 else 0  # old converters give a bias its filter's axis
        if axis < 0 or tensor.shape[axis : axis + 1] != (count,):
            raise InputError(f"{described} has {count} scales along axis {axis}: quantise the model again")
