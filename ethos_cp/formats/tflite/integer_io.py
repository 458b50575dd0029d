"""Drops the float conversions at a model's edges. Each integer tensor takes the place and the name of the float one."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from ethos_cp.formats.tflite.parts import self_contained
from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.vocabulary import Record, changed, listed
from ethos_cp.ir.control import unreferenced
from ethos_cp.ir.edges import edge_conversions


def with_integer_edges(source: TfliteFile) -> bytes | None:
    """None if the model has no such conversion."""
    records, signatures = list(source.model.subgraphs), listed(source.model.signatureDefs)
    for number in unreferenced(range(len(records)), source.all_ops):
        graph = source.subgraphs[number]
        if conversions := edge_conversions(graph):
            indices = {edge.index: integer.index for edge, (_, integer) in conversions.items()}
            dropped = {op for op, _ in conversions.values()}
            records[number] = _without(records[number], [op not in dropped for op in graph.ops], indices)
            signatures = [_moved(each, indices) if each.subgraphIndex == number else each for each in signatures]
    if records == source.model.subgraphs:
        return None
    return self_contained(changed(source.model, subgraphs=records, signatureDefs=signatures or None))


def _without(subgraph: Record, kept: Sequence[bool], indices: Mapping[int | None, int | None]) -> Record:
    tensors = list(subgraph.tensors)
    for old, new in indices.items():
        assert old is not None and new is not None
        tensors[new] = changed(tensors[new], name=tensors[old].name)
    inputs, outputs = (
        np.array([indices.get(index, index) for index in listed(side)], np.int32)
        for side in (subgraph.inputs, subgraph.outputs)
    )
    operators = list(compress(subgraph.operators, kept))
    return changed(subgraph, tensors=tensors, inputs=inputs, outputs=outputs, operators=operators)


def _moved(signature: Record, indices: Mapping[int | None, int | None]) -> Record:
    inputs, outputs = (
        [changed(entry, tensorIndex=indices.get(entry.tensorIndex, entry.tensorIndex)) for entry in listed(side)]
        for side in (signature.inputs, signature.outputs)
    )
    return changed(signature, inputs=inputs, outputs=outputs)
