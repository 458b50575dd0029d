"""Translates between the schema's numbers and option tables, and the names that the IR uses."""

import copy
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ethos_cp.errors import InputError

Record = Any  # an object of the schema's generated object API, which has no type annotations

NPU_CUSTOM_CODE = "ethos-u"
ARENA_PLAN_METADATA = "OfflineMemoryAllocation"
PROVENANCE_METADATA = "ethos-cp"
CUSTOM_OPTIONS = "custom_options"


def _numbers(enum: type) -> dict[str, int]:
    return {name: number for name, number in vars(enum).items() if not name.startswith("_")}


def _inverse(numbers: Mapping[str, int]) -> dict[int, str]:
    return {number: name for name, number in numbers.items()}


KIND_NUMBERS = _numbers(schema.BuiltinOperator)
KINDS = _inverse(KIND_NUMBERS)
DTYPE_NUMBERS = {name.lower(): number for name, number in _numbers(schema.TensorType).items()}
DTYPES = _inverse(DTYPE_NUMBERS)

# An operator record has two option fields, because one union holds at most 255 tables.
OPTION_UNIONS = {"builtinOptions": _numbers(schema.BuiltinOptions), "builtinOptions2": _numbers(schema.BuiltinOptions2)}

# Any other operator's table is named after it.
_SHARED_TABLES = {
    "Conv3D": ("CONV_3D_TRANSPOSE",),
    "L2Norm": ("L2_NORMALIZATION",),
    "MaximumMinimum": ("MAXIMUM", "MINIMUM"),
    "Pool2D": ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"),
    "Random": ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"),
    "Reducer": ("MEAN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"),
    "SequenceRNN": ("UNIDIRECTIONAL_SEQUENCE_RNN",),
}

_TYPE_FIELDS = "idx_out_type in_data_type key_dtype out_data_type out_type output_type quantized_bias_type value_dtype"
_ENUM_NUMBERS = {
    "combiner": _numbers(schema.CombinerType),
    "fused_activation_function": _numbers(schema.ActivationFunctionType),
    "kernel_type": _numbers(schema.LSTMKernelType),
    "mode": _numbers(schema.MirrorPadMode),
    "padding": _numbers(schema.Padding),
    "type": _numbers(schema.LSHProjectionType),
    "weights_format": _numbers(schema.FullyConnectedOptionsWeightsFormat),
    **dict.fromkeys(_TYPE_FIELDS.split(), _numbers(schema.TensorType)),
}
_ENUM_NAMES = {key: _inverse(numbers) for key, numbers in _ENUM_NUMBERS.items()}


def text(value: bytes | str | None) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value or ""


def listed(vector: Any) -> list[Any]:
    """A vector field as a list of Python values. The object API gives None, a list or an array."""
    if vector is None:
        return []
    return list(vector.tolist() if isinstance(vector, np.ndarray) else vector)


def read_options(kind: str, record: Record) -> dict[str, Any]:
    """Every field of the operator's table. A vector is a tuple, or None if the file leaves it out."""
    if kind == "CUSTOM":
        return {CUSTOM_OPTIONS: b"" if record.customOptions is None else bytes(record.customOptions)}
    if (found := _table_of(kind)) is None:
        return {}
    union, name = found
    table_class = getattr(schema, f"{name}T")
    table = getattr(record, union)
    if not isinstance(table, table_class):  # the runtimes also ignore a table of another type
        table = table_class()
    return {_key(field): _from_file(kind, _key(field), value) for field, value in vars(table).items()}


def store_options(kind: str, options: Mapping[str, Any], record: Record) -> None:
    if kind == "CUSTOM":
        record.customOptions = np.frombuffer(options.get(CUSTOM_OPTIONS, b""), np.uint8)
        return
    fields: dict[str, str] = {}
    table = None
    if found := _table_of(kind):
        union, name = found
        table = getattr(schema, f"{name}T")()
        fields = {_key(field): field for field in vars(table)}
        setattr(record, union, table)
        setattr(record, f"{union}Type", OPTION_UNIONS[union][name])
    for key, value in options.items():
        if key not in fields:
            raise InputError(f"{kind} has no option {key}: it has {', '.join(fields) or 'none'}")
        is_enum = key in _ENUM_NUMBERS and isinstance(value, str)
        setattr(table, fields[key], _ENUM_NUMBERS[key][value.upper()] if is_enum else value)


def _from_file(kind: str, key: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | list):
        return tuple(listed(value))
    if isinstance(value, bytes):
        return text(value)
    if key not in _ENUM_NAMES or value is None:
        return value
    if value not in _ENUM_NAMES[key]:
        raise InputError(f"a {kind} operator has the unknown {key} {value}: export the model again")
    return _ENUM_NAMES[key][value]


@cache
def _key(field: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", field)


@cache
def _table_of(kind: str) -> tuple[str, str] | None:
    """The record's field that holds this operator's options, and the name of their table."""
    stem = next((table for table, kinds in _SHARED_TABLES.items() if kind in kinds), kind.replace("_", ""))
    wanted = f"{stem}Options".lower()
    tables = ((union, name) for union, names in OPTION_UNIONS.items() for name in names if name.lower() == wanted)
    return next(tables, None)


def changed(record: Record, **fields: Any) -> Record:
    duplicate = copy.copy(record)
    vars(duplicate).update(fields)
    return duplicate
