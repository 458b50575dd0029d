"""Reads a compiled file, whichever compiler made it."""

import json
from itertools import chain
from typing import Any

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.formats.tflite.reader import TfliteFile, read
from ethos_cp.formats.tflite.subgraphs import require_no_recursion
from ethos_cp.formats.tflite.vocabulary import ARENA_PLAN_METADATA, NPU_CUSTOM_CODE, PROVENANCE_METADATA
from ethos_cp.hw.driver import PAYLOAD_BIT, REGION_CODES
from ethos_cp.hw.target import CACHE
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.image import Image, NpuCall, Subgraph

_PLAN_HEADER_WORDS = 3
_PAYLOAD_HEADER_WORDS = 8
_CACHE_SELECTIONS = frozenset(CACHE << 16 | code for code in REGION_CODES)
_DRIVER_INPUTS = 4  # payload, constants, scratch and fast scratch


def read_image(data: bytes) -> Image:
    return image_of(read(data))


def image_of(source: TfliteFile) -> Image:
    require_no_recursion(source)
    planned = _planned_offsets(source)
    npu_ops = [op for op in source.all_ops if op.custom_code == NPU_CUSTOM_CODE]
    regions = {tensor for op in npu_ops for tensor in op.inputs[:_DRIVER_INPUTS]}
    contents = {tensor: tensor.data.tobytes() for tensor in regions if tensor and tensor.data is not None}
    subgraphs = {
        number: Subgraph(
            steps=tuple(_call(op, planned, contents) if op.custom_code == NPU_CUSTOM_CODE else op for op in graph.ops),
            inputs=tuple(tensor for tensor in graph.inputs if tensor not in regions),  # early Vela lists scratch here
            outputs=graph.outputs,
        )
        for number, graph in source.running_subgraphs.items()
    }
    first = subgraphs.pop(0)
    return Image(*first, {tensor: offset for tensor, offset in planned.items() if tensor not in regions}, subgraphs)


def require_compiled(model: TfliteFile) -> None:
    if model.metadata(ARENA_PLAN_METADATA) is None and not model.calls_npu:
        raise InputError("the model is not compiled: give the _vela.tflite file that was made from it")


def read_provenance(model: TfliteFile) -> dict[str, Any] | None:
    """What `write` was given, or None if another compiler made the file."""
    stored = model.metadata(PROVENANCE_METADATA)
    if stored is None:
        return None
    try:
        record = json.loads(stored)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError("the file's record of how it was compiled is damaged: compile the source again")
    return record


def _planned_offsets(source: TfliteFile) -> dict[Tensor, int]:
    stored = source.metadata(ARENA_PLAN_METADATA)
    if stored is None:
        return {}
    words = np.frombuffer(stored, "<i4", len(stored) // 4).tolist()
    offsets = words[_PLAN_HEADER_WORDS:]
    count = sum(len(subgraph.tensors or []) for subgraph in source.model.subgraphs)
    if words[2:3] != [count] or len(offsets) < count or min(offsets, default=0) < -1:
        raise InputError(f"the offline arena plan does not fit the file's {count} tensors: compile the source again")
    pairs = zip(chain.from_iterable(source.tensor_lists), offsets, strict=False)
    return {tensor: offset for tensor, offset in pairs if offset >= 0 and tensor.data is None}


def _call(op: Op, planned: dict[Tensor, int], contents: dict[Tensor, bytes]) -> NpuCall:
    if len(op.operands) < max(_DRIVER_INPUTS, len(op.inputs)) or op.operands[0] not in contents:
        raise InputError(f"ethos-u operator {op.index} lacks its command stream or a memory: compile the source again")
    payload, constants, scratch, cache, *inputs = op.operands
    if scratch not in planned and scratch.size:
        raise InputError(
            f"the scratch tensor of ethos-u operator {op.index} is not in the offline arena plan, as happens when a "
            "model is compiled twice: compile the source again"
        )
    return NpuCall(
        payload=contents[payload],
        constants=contents.get(constants, b""),
        scratch_bytes=scratch.size,
        cache_bytes=None if _is_alias(cache, scratch, contents[payload]) else cache.size,
        inputs=tuple(inputs),
        outputs=op.outputs,
        scratch_offset=planned.get(scratch, 0),
    )


def _is_alias(cache: Tensor, scratch: Tensor, payload: bytes) -> bool:
    """Where there is no cache, Vela's older core still lists one: a twin of the scratch tensor that nothing uses."""
    if cache is scratch or cache.size != scratch.size:
        return cache is scratch
    words = iter(np.frombuffer(payload, "<u4", len(payload) // 4)[_PAYLOAD_HEADER_WORDS:].tolist())
    for word in words:
        if word in _CACHE_SELECTIONS:
            return False
        if word & PAYLOAD_BIT:
            next(words, None)
    return True
