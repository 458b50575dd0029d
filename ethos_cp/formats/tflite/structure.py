"""Checks a flatbuffer's structure before the generated code, which trusts every offset, reads it.

The walk also bounds the work of reading: records may share their children, so a small file can describe a vast tree.
"""

import struct
from collections import Counter
from functools import cache
from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from ethos_cp.errors import InputError
from ethos_cp.formats import limits
from ethos_cp.formats.files import damaged

_WORD_BYTES = 4
_SHARING_ALLOWANCE = 16  # times that the file's own size may be read, through shared vectors
_LEAST_ALLOWANCE_BYTES = 16 << 20

# Fields that hold records, by the name of the record or of its union. The rest of the layout is in the generated code.
_CHILDREN = {
    "Model": {
        "OperatorCodes": "OperatorCode",
        "Subgraphs": "SubGraph",
        "Buffers": "Buffer",
        "Metadata": "Metadata",
        "SignatureDefs": "SignatureDef",
        "ExternalBufferGroups": "ExternalBufferGroup",
        "ExternalBuffers": "ExternalBuffer",
    },
    "SubGraph": {"Tensors": "Tensor", "Operators": "Operator"},
    "Tensor": {
        "Quantization": "QuantizationParameters",
        "Sparsity": "SparsityParameters",
        "VariantTensors": "VariantSubType",
    },
    "QuantizationParameters": {"Details": "QuantizationDetails"},
    "SparsityParameters": {"DimMetadata": "DimensionMetadata"},
    "DimensionMetadata": {"ArraySegments": "SparseIndexVector", "ArrayIndices": "SparseIndexVector"},
    "Operator": {"BuiltinOptions": "BuiltinOptions", "BuiltinOptions2": "BuiltinOptions2"},
    "SignatureDef": {"Inputs": "TensorMap", "Outputs": "TensorMap"},
}


class _Reference(NamedTuple):
    """A field that points at a string, a vector or a record."""

    name: str
    slot: int
    item_bytes: int  # 0 unless it is a vector
    child: str | None


class _Layout(NamedTuple):
    slots: int
    references: tuple[_Reference, ...]


def check_structure(data: bytes) -> None:
    try:
        walk = _Walk(data)
        walk.record("Model", walk.follow(0))
    except struct.error:
        raise damaged() from None


def _too_new(what: str) -> InputError:
    return InputError(
        f"the file has {what} that the installed TFLite schema lacks, so it is damaged or from a newer converter: "
        "upgrade ai-edge-litert, or export the model again"
    )


class _Walk:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._records_left = min(limits.MAX_RECORDS, len(data))
        self._bytes_left = min(_SHARING_ALLOWANCE * len(data) + _LEAST_ALLOWANCE_BYTES, limits.MAX_CONSTANT_BYTES)
        self._items = Counter[str]()

    def follow(self, position: int) -> int:
        return position + self._word(position)

    def record(self, name: str, position: int) -> None:
        self._records_left -= 1
        offsets = self._field_offsets(position)
        layout = _layout(name)
        if any(offsets[layout.slots :]):
            raise _too_new(f"a field of {name}")
        for reference in layout.references:
            if reference.slot >= len(offsets) or not offsets[reference.slot]:
                continue
            start = self.follow(position + offsets[reference.slot])
            if reference.child is None or reference.item_bytes:
                self._vector(reference, start)
            elif hasattr(schema, f"{reference.child}T"):
                self.record(reference.child, start)
            elif tag_offset := offsets[reference.slot - 1]:  # a union, whose tag is the field before it
                self._member(reference.child, struct.unpack_from("B", self._data, position + tag_offset)[0], start)

    def _word(self, position: int) -> int:
        return int(struct.unpack_from("<I", self._data, position)[0])

    def _field_offsets(self, position: int) -> tuple[int, ...]:
        vtable = position - struct.unpack_from("<i", self._data, position)[0]
        if vtable < 0:
            raise damaged()
        vtable_bytes, record_bytes = struct.unpack_from("<2H", self._data, vtable)
        self._bytes_left -= vtable_bytes
        if vtable_bytes < _WORD_BYTES or vtable_bytes % 2 or position + record_bytes > len(self._data):
            raise damaged()
        self._require_allowance()
        return struct.unpack_from(f"<{vtable_bytes // 2 - 2}H", self._data, vtable + _WORD_BYTES)

    def _member(self, union: str, tag: int, position: int) -> None:
        names = _members(union)
        if tag not in names:
            raise _too_new(f"a kind of {union} (number {tag})")
        if tag:
            self.record(names[tag], position)

    def _vector(self, reference: _Reference, position: int) -> None:
        length = self._word(position)
        size_bytes = length * max(reference.item_bytes, 1)
        start = position + _WORD_BYTES
        if start + size_bytes > len(self._data):
            raise damaged()
        self._bytes_left -= size_bytes
        self._require_allowance()
        if reference.child is None:
            return
        self._items[reference.name] += length
        most = limits.MAX_OPERATORS if reference.name == "Operators" else limits.MAX_TENSORS
        if self._items[reference.name] > most:
            raise InputError(
                f"the model has {self._items[reference.name]:,} {reference.name.lower()} or more, "
                f"and the limit is {most:,}: split it into smaller models"
            )
        for item in range(start, start + size_bytes, _WORD_BYTES):
            self.record(reference.child, self.follow(item))

    def _require_allowance(self) -> None:
        if self._records_left < 0 or self._bytes_left < 0:
            raise InputError("the file describes far more than a model of its size can hold: export it again")


class _Probe:
    """Takes a builder's place, to learn from the generated code what a call would write."""

    method = ""
    arguments: tuple[int, ...] = ()

    def __getattr__(self, method: str) -> "_Probe":
        self.method = method
        return self

    def __call__(self, *arguments: int) -> None:
        self.arguments = arguments


def _probed(function: str, *arguments: int) -> _Probe:
    probe = _Probe()
    getattr(schema, function)(probe, *arguments)
    return probe


@cache
def _layout(name: str) -> _Layout:
    references = []
    for attribute in vars(getattr(schema, f"{name}T")()):
        field = attribute[0].upper() + attribute[1:]
        call = _probed(f"{name}Add{field}", 0)
        if call.method == "PrependUOffsetTRelativeSlot":
            vector = f"{name}Start{field}Vector"
            item_bytes = _probed(vector, 0).arguments[0] if hasattr(schema, vector) else 0
            references.append(_Reference(field, call.arguments[0], item_bytes, _CHILDREN.get(name, {}).get(field)))
    return _Layout(_probed(f"{name}Start").arguments[0], tuple(references))


@cache
def _members(union: str) -> dict[int, str]:
    return {tag: name for name, tag in vars(getattr(schema, union)).items() if not name.startswith("_")}
