"""A TOSA file as a `Graph`, in TOSA's own operators. CONST and CONST_SHAPE become constant tensors."""

import math
from collections.abc import Mapping, Sequence

import networkx as nx
import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.formats.limits import MAX_OPERATORS, MAX_TENSOR_BYTES, MAX_TENSORS
from ethos_cp.formats.tosa.records import Record, unpack
from ethos_cp.formats.tosa.schema import DTYPES, OPERATORS, VERSION
from ethos_cp.integers import ceil_div
from ethos_cp.ir.graph import Array, Graph, Op, Tensor, unpack_int4

_MAX_RANK = 6  # of level 8K, and of the raw output
_AGAIN = "export the model again"


def read(data: bytes) -> Graph:
    root = unpack(data)
    _require_known_version(root["version"])
    blocks = [block for region in root["regions"] for block in region["blocks"]]
    if not blocks:
        raise InputError(f"the file has no graph: {_AGAIN}")
    block = blocks[0]
    if len(block["tensors"]) > MAX_TENSORS:
        raise InputError(f"the model has {len(block['tensors']):,} tensors, and the limit is {MAX_TENSORS:,}: split it")
    records = [record | {"op": _kind(record["op"])} for record in block["operators"]]
    constants = {name for record in records if record["op"] in ("CONST", "CONST_SHAPE") for name in record["outputs"]}
    tensors = {record["name"]: _tensor(record, record["name"] in constants) for record in block["tensors"]}
    tensors |= {record["name"]: _shape(record, record["name"] in constants) for record in block["shapes"]}
    computing = [record for record in records if record["op"] not in ("CONST", "CONST_SHAPE")]
    if len(computing) > MAX_OPERATORS:
        raise InputError(f"the model has {len(computing):,} operators, and the limit is {MAX_OPERATORS:,}: split it")
    ops = tuple(
        Op(r["op"], _picked(tensors, r["inputs"]), _picked(tensors, r["outputs"]), r["attribute"], index=index)
        for index, r in enumerate(_in_running_order(computing))
    )
    return Graph(ops, _picked(tensors, block["inputs"]), _picked(tensors, block["outputs"]))


def _require_known_version(version: Record) -> None:
    found = version.get("major", 0), version.get("minor", 0)
    if found != VERSION:
        remedy = "or upgrade ethos-cp" if found > VERSION else "with a newer exporter"
        raise InputError(
            f"the file is TOSA {found[0]}.{found[1]}, and we read only 1.0: export it as TOSA-1.0, {remedy}"
        )


def _kind(number: int) -> str:
    if not 0 < number < len(OPERATORS):
        raise InputError(f"operator {number} is not in TOSA 1.0, so the file is damaged or too new: {_AGAIN}")
    return OPERATORS[number]


def _picked(tensors: Mapping[str, Tensor], names: Sequence[str]) -> tuple[Tensor, ...]:
    if missing := [name for name in names if name not in tensors]:
        raise InputError(f"the file is damaged: it refers to the tensor {missing[0][:80]!r}, which it lacks; {_AGAIN}")
    return tuple(tensors[name] for name in names)


def _in_running_order(records: Sequence[Record]) -> list[Record]:
    """The file's own, as far as that can run."""
    makers = {name: number for number, record in enumerate(records) for name in record["outputs"]}
    order: nx.DiGraph[int] = nx.DiGraph()
    order.add_nodes_from(range(len(records)))
    order.add_edges_from((makers[name], n) for n, r in enumerate(records) for name in r["inputs"] if name in makers)
    try:
        return [records[number] for number in nx.lexicographical_topological_sort(order)]
    except nx.NetworkXUnfeasible:
        raise InputError(f"the graph is cyclic: {_AGAIN}") from None


def _tensor(record: Record, is_constant: bool) -> Tensor:
    name, shape = record["name"], record["shape"]
    if not 0 < record["type"] < len(DTYPES):
        raise InputError(f"tensor {name!r} has type {record['type']}, which is not in TOSA 1.0: {_AGAIN}")
    if len(shape) > _MAX_RANK or min(shape, default=1) < 1:
        raise InputError(
            f"tensor {name!r} has the shape {list(shape[:8])}: export it with at most {_MAX_RANK} fixed dimensions"
        )
    if math.prod(shape) > MAX_TENSOR_BYTES:
        raise InputError(f"tensor {name!r}, {list(shape)}, has over {MAX_TENSOR_BYTES:,} values: use a smaller input")
    dtype = DTYPES[record["type"]]
    if not is_constant or "float" in dtype:
        return Tensor(name, shape, dtype, is_variable=bool(record["variable"]))
    data = _values(name, record["data"], dtype, math.prod(shape)).reshape(shape)
    data.flags.writeable = False
    return Tensor(name, shape, data.dtype.name, data=data)


def _shape(record: Record, is_constant: bool) -> Tensor:
    name, rank = record["name"], record["rank"]
    if not is_constant or not 0 <= rank <= 2 * _MAX_RANK:
        raise InputError(f"the shape {name!r} is not a constant: export the model with fixed dimensions")
    return Tensor(name, (rank,), "int64", data=_values(name, record["data"], "shape", rank))


def _values(name: str, stored: bytes, dtype: str, count: int) -> Array:
    """4-bit values become int8, and 48-bit ones int64."""
    bits = {"bool": 8, "shape": 64}.get(dtype) or int(dtype.removeprefix("int"))
    if len(stored) < (needed := ceil_div(count * bits, 8)):
        raise InputError(f"the file is damaged: {name!r} needs {needed:,} bytes, but has {len(stored):,}; {_AGAIN}")
    raw = np.frombuffer(stored, np.uint8, needed)
    if dtype == "int4":
        return unpack_int4(raw)[:count]
    if dtype == "int48":
        return np.asarray(np.pad(raw.reshape(-1, 6), ((0, 0), (2, 0))).view("<i8").reshape(-1) >> 16)
    return np.asarray(raw != 0 if dtype == "bool" else raw.view(f"<i{bits // 8}"))
