"""The verdict on one operator: its kernels, or why it stays on the CPU."""

import math
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from functools import cache
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ethos_cp.errors import InternalError
from ethos_cp.ir.control import callees
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.operators import Unsupported
from ethos_cp.ir.program import Choice, Kernel, Origin
from ethos_cp.ir.semantics import type_range
from ethos_cp.ir.validation import violations
from ethos_cp.lower.capabilities import Capabilities
from ethos_cp.lower.machinery.builder import Buffers, Builder
from ethos_cp.lower.machinery.choices import Choices
from ethos_cp.lower.machinery.headroom import largest_steps, require_headroom
from ethos_cp.lower.machinery.ranges import out_of_range
from ethos_cp.lower.machinery.regions import Item, written_by
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES, Rule, either
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.options import Options

MAX_TENSOR_BYTES = (1 << 31) - 1  # arena offsets are int32
_QUANTISE = "quantise the whole model to integers"
_LEVERS = {"two-pass": "two-pass-prelu", "apart": "unstacking"}  # the kinds of choice that --disable can withhold


class Translation(NamedTuple):
    items: list[Item]
    offered: Set[str]  # kinds of `Choice`


class Translator:
    """Translates each operator once, though both the rewrites and the lowering ask about it."""

    def __init__(
        self,
        capabilities: Capabilities,
        options: Options,
        why_malformed: Callable[[Op], str | None] = lambda _: None,
        barred: Mapping[Origin, str] = MappingProxyType({}),
        dialect: str = "tflite",
        source_kinds: Mapping[int | None, str] = MappingProxyType({}),
    ) -> None:
        """`barred` holds further operators to leave on the CPU, with the reasons.

        `source_kinds` says what the file calls each operator, by index, if its dialect has other names.
        """
        self._rules, self._source_kinds = capabilities.rules[dialect], source_kinds
        self.capabilities, self.options, self.buffers = capabilities, options, Buffers()
        self._why_malformed, self._barred = why_malformed, barred
        self._translated = cache(self._translate)

    def verdict(self, op: Op) -> Translation | str:
        return self._translated(op, frozenset())

    def on_npu(self, op: Op) -> bool:
        return not isinstance(self.verdict(op), str)

    def items(self, op: Op, choices: Choices) -> list[Item]:
        """Of an operator on the NPU. A choice that breaks a limit changes nothing."""
        plain = self.verdict(op)
        assert not isinstance(plain, str)
        withheld = {kind for kind, lever in _LEVERS.items() if not self.options.allows(lever)}
        offered = [Choice(kind, op.index) for kind in sorted(plain.offered - withheld)]
        other = self._translated(op, frozenset(choice.kind for choice in offered if choices.is_taken(choice)))
        items = plain.items if isinstance(other, str) else other.items
        for choice in offered:
            choices.offer(choice, map(written_by, items))
        return items

    def _translate(self, op: Op, taken: frozenset[str]) -> Translation | str:
        origin, rules = Origin(op.index, self._source_kinds.get(op.index, op.kind), op.name), self._rules
        if origin in self._barred:
            return self._barred[origin]
        if op.kind in self.options.ignore_ops:
            return f"--ignore-ops names {op.kind}: take it off that list"
        if callees(op):
            return "the runtime itself runs control flow, and the layers in its subgraphs can go to the NPU"
        has_logic = self.capabilities.limits.has_logic and op.kind in rules
        if isinstance(op.typed, Unsupported) and not (op.typed.needs_only_logic and has_logic):
            return op.typed.reason
        if op.kind not in rules:
            return f"the NPU cannot run {op.custom_code or op.kind}: use a supported operator, or link its CPU kernel"
        build = Builder(origin, self.buffers, self.capabilities.limits, self.options.conservative, taken)
        try:
            return Translation(_apply(rules[op.kind], op, build, self.capabilities), build.offered)
        except UnsupportedError as error:
            return str(error)
        except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            # A file can hold any mix of shapes and options. If this one makes sense, the fault is ours.
            if reason := self._why_malformed(op):
                return reason
            raise InternalError(
                f"lowering {op.kind} {op.name!r} raised {error!r}, so nothing was written. Please report this; "
                f"meanwhile --ignore-ops {op.kind} leaves it to the CPU"
            ) from error


def _apply(rule: Rule, op: Op, build: Builder, capabilities: Capabilities) -> list[Item]:
    _refuse(_tensor_objections(rule, op))
    if any(tensor.data is not None for tensor in op.outputs):
        raise UnsupportedError("outputs must be computed tensors, found a constant: convert the model again")
    _refuse(limit.objection(op) for limit in rule.limits)
    require_headroom(largest_steps(op))
    _refuse(violations(op))
    with np.errstate(all="ignore"):
        _lower(rule, op, build)
    _refuse(
        out_of_range(item, build.limits) or capabilities.objection(item)
        for item in build.items
        if isinstance(item, Kernel)
    )
    return build.items


def _lower(rule: Rule, op: Op, build: Builder) -> None:
    """Passes take a buffer to be written once, so only a move may write a variable. A RESHAPE is one already."""
    variables = [tensor for tensor in op.outputs if tensor.is_variable and op.kind != "RESHAPE"]
    results = {each: replace(each, name=f"{each.name}/next", is_variable=False, index=None) for each in variables}
    rule.lower(replace(op, outputs=tuple(results.get(each, each) for each in op.outputs)) if results else op, build)
    for variable, result in results.items():
        build.move(build.region(result), build.region(variable))


def _refuse(objections: Iterator[str | None]) -> None:
    if reason := next(filter(None, objections), None):
        raise UnsupportedError(reason)


def _tensor_objections(rule: Rule, op: Op) -> Iterator[str | None]:
    inputs = rule.inputs_of(op)
    if not inputs or not op.outputs:
        yield f"it must have inputs and outputs, found {len(inputs)} and {len(op.outputs)}: convert the model again"
    for role, tensors, types in (
        ("input", inputs, rule.types),
        ("output", op.outputs, rule.output_types or rule.types),
    ):
        for tensor in tensors:
            if tensor.dtype not in types:
                fix = f"quantise this operator to {types[0]}" if tensor.dtype in QUANTISED_TYPES else _QUANTISE
                yield f"the {role} type must be {either(types)}, found {tensor.dtype}: {fix}"
            may_be_empty = op.kind == "CONCATENATION" and role == "input"
            if min(tensor.shape, default=1) < (0 if may_be_empty else 1):
                yield f"tensors must not be empty, found the shape {tensor.shape}: export the model with fixed shapes"
            if (tensor.size_bytes or 0) > MAX_TENSOR_BYTES:
                yield f"tensors must be under 2 GiB, found {tensor.size_bytes} bytes: use a smaller input"
            if rule.quantised and tensor.dtype in QUANTISED_TYPES:
                yield _quantisation_objection(role, tensor)


def _quantisation_objection(role: str, tensor: Tensor) -> str | None:
    quantisation, (low, high) = tensor.quantisation, type_range(tensor.dtype)
    if quantisation is None or not quantisation.scales:
        return f"the {role} must be quantised, found no scale: {_QUANTISE}"
    if len(quantisation.scales) != 1:
        return f"the {role} must have one scale, found {len(quantisation.scales)}: quantise activations per tensor"
    if not 0 < quantisation.scale < math.inf:
        return f"the {role}'s scale must be positive, found {quantisation.scale}: calibrate the model again"
    if not low <= quantisation.zero_point <= high:
        return f"the {role}'s zero point must be {low} to {high}, found {quantisation.zero_point}: calibrate it again"
    return None
