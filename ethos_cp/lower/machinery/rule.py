"""How an operator is taught to the compiler: a `Rule`, with the `Limit` rows that guard it.

A module exports a tuple of rules, and `lower/rules/__init__.py` adds the tuples up:

    def _lower_abs(op: Op, build: Builder) -> None:
        build.add(Operation.ABS, build.view(op.operands[0]), build.view(op.outputs[0]), scale=Scale())

    RULES = (Rule(("ABS",), _lower_abs, limits=(between("rank", lambda op: len(op.outputs[0].shape), 0, 4, "..."),)),)

An operator goes to the NPU if its feature maps have the rule's types and quantisation, every limit holds (they are
tried in order, so each may rely on those before it), the rule's function raises nothing, and its kernels are within
the hardware's ranges. Otherwise it stays on the CPU, with the reason. The same rows make the supported-operators page.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from ethos_cp.ir.graph import Array, Op, Tensor, Typed
from ethos_cp.ir.semantics import fused_activation
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.unsupported import UnsupportedError

QUANTISED_TYPES = ("int8", "uint8", "int16")


@dataclass(frozen=True)
class Limit:
    requirement: str  # as the docs show it: "stride must be 1 to 3"
    violation: Callable[[Op], object | None]  # the value found if the operator breaks the limit, else None
    fix: str  # what to change, as an imperative

    def objection(self, op: Op) -> str | None:
        found = self.violation(op)
        return None if found is None else f"{self.requirement}, found {found}: {self.fix}"


@dataclass(frozen=True)
class Rule:
    kinds: tuple[str, ...]
    lower: Callable[[Op, Builder], None]
    limits: tuple[Limit, ...] = ()
    feature_maps: tuple[int, ...] | None = (0,)  # the inputs that `types` and `quantised` apply to; None is all
    types: tuple[str, ...] = QUANTISED_TYPES
    output_types: tuple[str, ...] | None = None  # None is `types`
    quantised: bool = True  # feature maps, and outputs of a quantised type, need one valid scale and zero point
    note: str = ""  # a sentence for the docs
    names: str = ""  # of the format's operators that become these kinds, where the two differ

    def inputs_of(self, op: Op) -> tuple[Tensor, ...]:
        return op.operands if self.feature_maps is None else tuple(operand(op, i) for i in self.feature_maps)


def between(what: str, measure: Callable[[Op], float], low: float, high: float, fix: str) -> Limit:
    def violation(op: Op) -> object | None:
        found = measure(op)
        return None if low <= found <= high else found

    return Limit(f"{what} must be {low}" + (f" to {high}" if high != low else ""), violation, fix)


def one_of(what: str, measure: Callable[[Op], object], choices: Collection[object], fix: str) -> Limit:
    def violation(op: Op) -> object | None:
        found = measure(op)
        return None if found in choices else str(found)

    return Limit(f"{what} must be {either(choices)}", violation, fix)


def same(what: str, measure: Callable[[Op], Collection[object]], fix: str) -> Limit:
    """All the values that `measure` returns are equal."""

    def violation(op: Op) -> object | None:
        found = list(dict.fromkeys(measure(op)))
        return " and ".join(map(str, found)) if len(found) > 1 else None

    return Limit(f"{what} must be equal", violation, fix)


def constant(what: str, *indices: int) -> Limit:
    """Those of these inputs that are present are known at compile time."""

    def violation(op: Op) -> object | None:
        present = filter(None, (optional_operand(op, index) for index in indices))
        return next((f"the computed tensor {tensor.name!r}" for tensor in present if tensor.data is None), None)

    return Limit(f"{what} must be constant", violation, "export the model with fixed shapes and frozen weights")


def either(choices: Collection[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def optional_operand(op: Op, index: int) -> Tensor | None:
    return op.inputs[index] if index < len(op.inputs) else None


def operand(op: Op, index: int) -> Tensor:
    tensor = optional_operand(op, index)
    if tensor is None:
        raise UnsupportedError(f"input {index} is missing: convert the model again")
    return tensor


def values_of(tensor: Tensor) -> Array:
    if tensor.data is None:
        raise UnsupportedError(f"{tensor.name!r} must be constant, found a computed tensor: export it as a constant")
    return tensor.data


FUSED_ACTIVATION = one_of(
    "the fused activation",
    fused_activation,
    ("NONE", "RELU", "RELU6", "RELU_N1_TO_1"),
    "make the activation an operator of its own",
)
SAME_TYPE = same(
    "input and output types",
    lambda op: (op.operands[0].dtype, op.outputs[0].dtype),
    "convert between types with a QUANTIZE",
)


Meaning = TypeVar("Meaning", bound=Typed)


def meaning(op: Op, kind: type[Meaning]) -> Meaning:
    if not isinstance(op.typed, kind):
        raise ValueError("its dialect could make no sense of it")
    return op.typed
