"""Shortens a model, so that verifying it shows values that its last operators would hide."""

from ethos_cp.errors import InputError
from ethos_cp.formats.registry import read_source
from ethos_cp.ir.graph import Graph, Tensor

_AFTER_SOFTMAX = ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE")


def cut_at(model: bytes, *tensors: str | int) -> bytes:
    """The part of a model that computes these tensors, given by name or index. They become its outputs."""
    source = read_source(model)
    known = {key: tensor for tensor in source.tensors for key in (tensor.name, tensor.index)}
    if unknown := [key for key in tensors if key not in known]:
        raise InputError(f"the model has no tensor {unknown[0]!r}: give the name or index of one")
    return source.ending_with([known[key] for key in tensors])


def without_softmax(model: bytes) -> bytes:
    """Each output that comes from a softmax is replaced by that softmax's input. With none, the model is unchanged."""
    source = read_source(model)
    outputs = [_logits(source.graph, tensor) or tensor for tensor in source.graph.outputs]
    return model if tuple(outputs) == source.graph.outputs else source.ending_with(outputs)


def _logits(graph: Graph, tensor: Tensor) -> Tensor | None:
    op = graph.producer.get(tensor)
    while op and op.kind in _AFTER_SOFTMAX:
        op = graph.producer.get(op.operands[0])
    return op.operands[0] if op and op.kind == "SOFTMAX" else None
