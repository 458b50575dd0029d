"""What a rule writes to.

While rules run, every tensor has a dense buffer of its own, so a rule may view it in any shape and need not care what
comes before or after. Later passes merge buffers (slices, concatenations, reshapes) and fuse kernels.

Those passes fuse and chain whatever is written with `map_values`, so use it for every function of one value. Keep a
tensor's natural shape where there is a choice: rows can pass through a ring only if all views agree on their length.
"""

import hashlib
import math
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.ir.graph import Array, Tensor
from ethos_cp.ir.program import ELEMENT_BYTES, Buffer, BuiltIn, Kernel, Lut, Operation, Origin, Scale, View, Weights
from ethos_cp.ir.semantics import zero_point_of
from ethos_cp.lower.machinery.phases import in_phases
from ethos_cp.lower.machinery.regions import Item, Move, Region, least_commands
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import Shape, natural_shape, raw

MAX_COMMANDS = 65536  # for one operator; a whole stream holds 16 MiB
_UNSCALED = Scale()


class Buffers:
    """The buffers of one compile: one for each tensor, and one for each distinct constant or set of weights."""

    def __init__(self) -> None:
        self._tensors: dict[Tensor, Buffer] = {}
        self._twins: dict[tuple[Tensor, str], Tensor] = {}
        self._constants: dict[bytes, Buffer] = {}
        self._values: dict[object, Array] = {}
        self._weights: dict[object, Weights] = {}

    def of(self, tensor: Tensor) -> Buffer:
        if tensor not in self._tensors:
            if tensor.data is not None and not tensor.is_variable:
                self._tensors[tensor] = self.constant(tensor.name, tensor.data.tobytes())
            else:
                self._tensors[tensor] = Buffer(tensor.name, tensor.size_bytes or 0, is_state=tensor.is_variable)
        return self._tensors[tensor]

    def twin(self, variable: Tensor, suffix: str) -> Tensor:
        """A plain tensor in the variable's buffer."""
        made = replace(variable, name=f"{variable.name}/{suffix}", is_variable=False, data=None, index=None)
        twin = self._twins.setdefault((variable, suffix), made)
        self._tensors[twin] = self.of(variable)
        return twin

    def constant(self, name: str, data: bytes) -> Buffer:
        return self._constants.setdefault(data, Buffer(name, len(data), data))

    def weights(self, weights: Weights) -> Weights:
        """An unrolled loop repeats its weights, at times with other scales. Equal values become one array."""
        if weights not in self._weights:
            digest = hashlib.sha256(weights.values.tobytes()).digest()
            values = self._values.setdefault((weights.values.shape, digest), weights.values)
            key = id(values), *(column.tobytes() for column in (weights.biases, weights.multipliers, weights.shifts))
            self._weights[weights] = self._weights.setdefault(key, replace(weights, values=values))
        return self._weights[weights]


class Builder:
    """Collects the kernels of one operator, in an order that can run."""

    def __init__(
        self,
        origin: Origin,
        buffers: Buffers,
        limits: KernelLimits,
        conservative: bool = False,
        taken: Set[str] = frozenset(),
    ) -> None:
        """`taken` are kinds of `Choice`."""
        self.origin = origin
        self.buffers = buffers
        self.limits = limits
        self.conservative = conservative  # a rule then prefers what Vela emits to what is fastest
        self.items: list[Item] = []
        self.offered: set[str] = set()
        self._taken = taken
        self._commands = 0

    def takes(self, kind: str) -> bool:
        """Offers a kind of choice. If the planner wants it, the rule runs again, and is then told to take it."""
        self.offered.add(kind)
        return kind in self._taken

    def view(self, tensor: Tensor, shape: Shape | None = None) -> View:
        """A whole tensor, computed or constant, with its zero point; by default in its natural shape."""
        shape = shape or natural_shape(tensor.shape)
        _check_size(tensor, shape)
        return View.dense(self.buffers.of(tensor), stored_type(tensor), shape, zero_point_of(tensor))

    def region(self, tensor: Tensor, shape: tuple[int, ...] | None = None) -> Region:
        """A whole tensor in any rank, for `move`."""
        shape = tensor.shape if shape is None else shape
        _check_size(tensor, shape)
        return Region.dense(self.buffers.of(tensor), stored_type(tensor), shape)

    def scratch(self, name: str, dtype: str, shape: Shape, zero_point: int = 0) -> View:
        """A new buffer. Write each of its bytes at most once."""
        buffer = Buffer(f"{self.origin.name}/{name}", math.prod(shape) * ELEMENT_BYTES[dtype])
        return View.dense(buffer, dtype, shape, zero_point)

    def constant(self, values: Array | int, dtype: str, zero_point: int = 0) -> View:
        """Values in flash, in their natural shape. Equal bytes are stored once."""
        array = np.asarray(values).astype(dtype)
        buffer = self.buffers.constant(f"{self.origin.name}/constant", array.tobytes())
        return View.dense(buffer, dtype, natural_shape(array.shape), zero_point)

    def add(self, operation: Operation, ifm: View, ofm: View, **fields: Any) -> View:
        """Adds a `Kernel` with these fields, and returns its output."""
        if fields.get("weights"):
            fields["weights"] = self.buffers.weights(fields["weights"])
        for kernel in in_phases(Kernel(operation, ifm, ofm, self.origin, **fields)):
            self._append(kernel)
        return ofm

    def map_values(
        self,
        ifm: View,
        ofm: View,
        scale: Scale = _UNSCALED,
        clamp: tuple[int, int] | None = None,
        activation: Lut | BuiltIn | None = None,
    ) -> View:
        """A 1x1 average pool: takes off the zero point, scales (double rounding), adds the other, clamps, looks up."""
        return self.add(Operation.AVERAGE_POOL, ifm, ofm, scale=scale, clamp=clamp, activation=activation)

    def look_up(self, ifm: View, ofm: View, lut: Lut) -> View:
        """Passes stored values through a table, whose first entry is for the least value of the input's type."""
        assert ifm.element_bytes == ofm.element_bytes
        same_type = replace(ofm, dtype=ifm.dtype, zero_point=0)
        self.map_values(raw(ifm), same_type, activation=lut)
        return ofm

    def move(self, source: Region | View, target: Region | View) -> None:
        """Copies stored values. It costs nothing if the two can be made the same bytes."""
        source, target = (Region.of(end) if isinstance(end, View) else end for end in (source, target))
        if source.shape != target.shape:
            raise UnsupportedError(f"shapes must agree, found {source.shape} and {target.shape}: convert it again")
        if source.size_bytes:
            self._append(Move(source, target, self.origin))

    def pad(self, source: Region, target: Region, margins: Sequence[tuple[int, int]], value: int) -> None:
        """Moves `source` inside `target`, and fills the margins before and after it along each axis."""
        for axis, (before, after) in enumerate(margins):
            end = target.shape[axis] - after
            self.fill(target.along(axis, slice(before)), value)
            self.fill(target.along(axis, slice(end, None)), value)
            target = target.along(axis, slice(before, end))
        self.move(source, target)

    def fill(self, target: Region, value: int) -> None:
        one = Region.dense(self.constant(value, target.dtype).buffer, target.dtype, (1,) * len(target.shape))
        self.move(one.broadcast(target.shape), target)

    def _append(self, item: Item) -> None:
        self.items.append(item)
        self._commands += 1 if isinstance(item, Kernel) else least_commands(item)
        if self._commands > MAX_COMMANDS:
            raise UnsupportedError(f"it must take at most {MAX_COMMANDS} commands, found more: use a smaller batch")


def stored_type(tensor: Tensor) -> str:
    """A bool is a byte that holds 0 or 1."""
    return "int8" if tensor.dtype == "bool" else tensor.dtype


def _check_size(tensor: Tensor, shape: tuple[int, ...]) -> None:
    if math.prod(shape) != tensor.size:
        raise UnsupportedError(
            f"{tensor.name!r} must have {math.prod(shape)} elements, found {tensor.size}: convert it again"
        )
