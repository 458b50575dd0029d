"""Writes a raw archive."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ethos_cp.errors import UnmetRequestError
from ethos_cp.hw.target import ARENA, CACHE, CONSTANTS
from ethos_cp.ir.graph import Array, Tensor
from ethos_cp.ir.image import Image
from ethos_cp.ir.runtime import initial_state

PROVENANCE_KEY = "ethos_cp"
INITIAL_VALUES_KEY = "variable_initial_value"  # Vela's keys give no types, on which the value depends
_RANK = 6


def raw_archive(image: Image, provenance: Mapping[str, Any]) -> bytes:
    if len(image.entries) > 1:
        raise UnmetRequestError("raw output holds one signature, and the model has more: use --output-format tflite")
    on_cpu = [op.custom_code or op.kind for op in image.cpu_ops]
    if on_cpu or len(image.calls) != 1:
        raise UnmetRequestError(
            f"raw output needs the whole model on the NPU, but the CPU runs {', '.join(dict.fromkeys(on_cpu)) or 'it'}"
            ": use --output-format tflite, which also gives the reasons"
        )
    (call,) = image.calls
    cache_bytes = call.cache_bytes or 0
    variables = [tensor for tensor in call.inputs if tensor.is_variable]
    arrays: dict[str, Any] = {
        "cmd_data": np.array(call.payload),
        "weight_data": np.array(call.constants or bytes(16)),
        "weight_region": np.int64(CONSTANTS),
        **_memory("scratch", ARENA, image.arena_bytes),
        **_memory("scratch_fast", CACHE if cache_bytes else 0, cache_bytes),
        **_tensors("input", image.inputs, image),
        **_tensors("output", image.outputs, image),
        **_tensors("variable", variables, image),
        PROVENANCE_KEY: np.array(json.dumps(provenance, separators=(",", ":")).encode()),
    }
    if variables:
        arrays[INITIAL_VALUES_KEY] = np.array([initial_state(tensor).flat[0] for tensor in variables], np.int64)
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    return archive.getvalue()


def _memory(name: str, region: int, size_bytes: int) -> dict[str, Array]:
    fields = {"shape": [size_bytes], "region": region, "size": size_bytes}
    return {f"{name}_{field}": np.array(value, np.int64) for field, value in fields.items()}


def _tensors(role: str, tensors: Sequence[Tensor], image: Image) -> dict[str, Array]:
    places = {tensor: (ARENA, offset) for tensor, offset in image.offsets.items()} | dict(image.calls[0].separate)
    for tensor in tensors:
        if tensor not in places or len(tensor.shape) > _RANK:
            raise UnmetRequestError(
                f"raw output cannot describe the {role} {tensor.name!r}, which is constant or has more than {_RANK} "
                "dimensions: use --output-format tflite"
            )
    fields = {
        "shape": [(1,) * (_RANK - len(tensor.shape)) + tensor.shape for tensor in tensors],
        "elem_size": [np.dtype(tensor.dtype).itemsize for tensor in tensors],
        "region": [places[tensor][0] for tensor in tensors],
        "offset": [places[tensor][1] for tensor in tensors],
    }
    arrays = {f"{role}_{field}": np.array(values, np.int64) for field, values in fields.items()}
    return arrays | {f"{role}_quantization": _quantisations(tensors)}


def _quantisations(tensors: Sequence[Tensor]) -> Array:
    """Records with the keys of Vela's dictionaries, but which load without pickle. Short rows end in zeros."""
    width = max((len(tensor.quantisation.scales) for tensor in tensors if tensor.quantisation), default=1)
    fields = [("quant_type", "U11"), ("scale", "<f4", (width,)), ("zero_point", "<i4", (width,))]
    records = np.zeros(len(tensors), fields)
    records["quant_type"] = "none"
    for record, tensor in zip(records, tensors, strict=True):
        if quantisation := tensor.quantisation:
            count = len(quantisation.scales)
            record["quant_type"] = "per_channel" if count > 1 else "per_tensor"
            record["scale"][:count] = quantisation.scales
            record["zero_point"][:count] = quantisation.zero_points
    return records
