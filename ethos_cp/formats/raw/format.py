"""Reads a raw archive, whichever compiler made it."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from tokenize import TokenError
from typing import Any

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.formats.files import damaged, require_small
from ethos_cp.formats.format import Allowance, CompiledFile, Source, no_cpu
from ethos_cp.formats.limits import MAX_TENSOR_BYTES
from ethos_cp.formats.raw.writer import INITIAL_VALUES_KEY, PROVENANCE_KEY
from ethos_cp.hw.target import ARENA, INPUTS, OUTPUTS
from ethos_cp.ir.graph import Array, Quantisation, Tensor
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.sim.findings import Hazard
from ethos_cp.sim.machine import RunOnCpu

_DTYPES = {1: "int8", 2: "int16", 4: "int32", 8: "int64"}
_HEAD_BYTES = 64
# What zipfile and NumPy raise for damaged archives and headers.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
    *(ArithmeticError, LookupError, TypeError, ValueError, SyntaxError, TokenError),
)


class RawFormat:
    operator_names = ()

    def __init__(self, as_runtime_file: Callable[[Image], CompiledFile]) -> None:
        """The function wraps an image for the runtime whose allowance and operators a C header gives."""
        self._as_runtime_file = as_runtime_file

    def recognises(self, data: bytes) -> bool:
        return data.startswith(b"PK\x03\x04") and b"cmd_data.npy" in data[:_HEAD_BYTES]

    def read_source(self, data: bytes) -> Source:
        raise InputError("the model is already compiled for an Ethos-U NPU: give the file that it was made from")

    def read_compiled(self, data: bytes) -> CompiledFile:
        try:
            with np.load(io.BytesIO(data)) as archive:
                require_small(sum(member.file_size for member in archive.zip.infolist()))
                provenance = json.loads(archive[PROVENANCE_KEY].tobytes()) if PROVENANCE_KEY in archive else None
                image = _image(archive)
        except _DAMAGE:
            raise damaged() from None
        if not isinstance(provenance, dict | None):
            raise damaged()
        return _Compiled(image, provenance, self._as_runtime_file)


def _image(archive: Mapping[str, Array]) -> Image:
    inputs, outputs, variables = (dict(_tensors(archive, role)) for role in ("input", "output", "variable"))
    places = inputs | outputs | variables
    scratch_bytes, cache_bytes = (int(archive[f"{name}_shape"][0]) for name in ("scratch", "scratch_fast"))
    if min(scratch_bytes, cache_bytes) < 0 or any(
        region not in (ARENA, INPUTS, OUTPUTS) for region, _ in places.values()
    ):
        raise ValueError
    call = NpuCall(
        payload=archive["cmd_data"].tobytes(),
        constants=archive["weight_data"].tobytes(),
        scratch_bytes=scratch_bytes,
        cache_bytes=cache_bytes or None,
        inputs=(*inputs, *variables),
        outputs=tuple(outputs),
        separate={tensor: place for tensor, place in places.items() if place[0] != ARENA},
    )
    offsets = {tensor: offset for tensor, (region, offset) in places.items() if region == ARENA}
    return Image((call,), tuple(inputs), tuple(outputs), offsets)


def _tensors(archive: Mapping[str, Array], role: str) -> Iterator[tuple[Tensor, tuple[int, int]]]:
    """Each with its region and offset."""
    columns = [archive[f"{role}_{name}"].tolist() for name in ("shape", "elem_size", "region", "offset")]
    for number, (extents, element_bytes, region, offset) in enumerate(zip(*columns, strict=True)):
        shape = (*dropwhile(lambda extent: extent == 1, map(int, extents[:-1])), int(extents[-1]))
        if min(shape) < 1 or math.prod(shape) > MAX_TENSOR_BYTES or offset < 0:
            raise ValueError
        quantisation = None
        with suppress(KeyError, ValueError):  # Vela pickles these, and a pickle can run code
            record = archive[f"{role}_quantization"][number]
            if record["quant_type"] == "per_tensor":
                quantisation = Quantisation((float(record["scale"][0]),), (int(record["zero_point"][0]),))
        if role == "variable" and INITIAL_VALUES_KEY in archive:
            # Every byte is read as int8, and an int8 variable starts at its zero point.
            quantisation = Quantisation((1.0,), (int(archive[INITIAL_VALUES_KEY][number]),))
        tensor = Tensor(f"{role} {number}", shape, _DTYPES[element_bytes], quantisation, is_variable=role == "variable")
        yield tensor, (int(region), int(offset))


@dataclass(frozen=True, eq=False)
class _Compiled:
    image: Image
    provenance: dict[str, Any] | None
    _as_runtime_file: Callable[[Image], CompiledFile]

    is_raw = True
    all_ops = ()

    @property
    def size_bytes(self) -> int:
        """What a runtime keeps of it."""
        return self.image.flash_bytes

    @property
    def is_ours(self) -> bool:
        return self.provenance is not None

    def require_compiled(self) -> None:
        """Every archive is."""

    def allowance(self, pointer_bytes: int = 4, optimised_kernels: bool = False) -> Allowance:
        return self._as_runtime_file(self.image).allowance(pointer_bytes, optimised_kernels)

    def loading_hazards(self) -> Iterator[Hazard]:
        return iter(())

    def cpu(self, use_micro: bool) -> RunOnCpu:
        return no_cpu
