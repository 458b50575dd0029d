"""Refuses models that parse, but that there is no sense in compiling."""

import networkx as nx

from ethos_cp.errors import InputError
from ethos_cp.formats.tflite.limits import MAX_TENSOR_BYTES
from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.subgraphs import require_no_recursion
from ethos_cp.formats.tflite.vocabulary import listed
from ethos_cp.ir.graph import Graph, Op, Tensor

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
    require_no_recursion(source)


def require_plannable(source: TfliteFile, number: int) -> None:
    graph = source.subgraphs[number]
    _require_fixed_inputs(source, number)
    for tensor in _tensors(graph):
        _require_sound(tensor)
    _require_runnable(graph)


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


def _require_runnable(graph: Graph) -> None:
    """The runtime runs operators in the file's order, so each must find its inputs already written."""
    written = set(graph.inputs)

    def is_missing(tensor: Tensor) -> bool:
        return tensor not in written and tensor.data is None and not tensor.is_variable

    for op in graph.ops:
        for tensor in filter(is_missing, op.operands):
            if tensor in graph.producer:
                raise _out_of_order(graph, op, tensor)
            if op.kind != "CUSTOM":  # which may take scratch memory as an input
                raise _broken(f"{_named(op)} reads {tensor.name!r}, which has no data and which nothing writes")
        for tensor in op.outputs:
            if tensor in written and not tensor.is_variable:
                cause = "is cyclic" if tensor in op.operands else "writes a tensor twice"
                raise _broken(f"the graph {cause}: {_named(op)} overwrites {tensor.name!r}")
            written.add(tensor)
    for tensor in filter(is_missing, graph.outputs):
        raise _broken(f"nothing writes the output {tensor.name!r}")


def _out_of_order(graph: Graph, op: Op, tensor: Tensor) -> InputError:
    if nx.has_path(graph.digraph, op, graph.producer[tensor]):
        return _broken(f"the graph is cyclic: {_named(op)} reads {tensor.name!r}, which depends on its own output")
    return _broken(f"{_named(op)} reads {tensor.name!r} before {_named(graph.producer[tensor])} writes it")


def _named(op: Op) -> str:
    return f"operator {op.index} ({op.kind})"


def _broken(cause: str) -> InputError:
    return InputError(f"{cause}; export the model again")
