"""Which rewrites and which ways of executing a case exercised."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cache
from pkgutil import resolve_name
from unittest.mock import patch

from devkit.simulation import decode
from devkit.targets import NPUS, U85_NPUS
from ethos_cp import simplify
from ethos_cp.analysis.compilation import Compilation
from ethos_cp.formats.tosa.checks import RESULTS
from ethos_cp.hw.target import ARENA
from ethos_cp.ir.program import CHOICES, Upscale
from ethos_cp.lower.rules import RULES, WIDER_RULES
from ethos_cp.options import Options
from ethos_cp.schedule.liveness import buffers_of
from ethos_cp.sim.commands import KernelCommand, KernelWait

# Rewrites leave no trace in a compilation, so they are watched. Each returns its first argument, or something false,
# if it has changed nothing.
_WATCHED = {
    "channels rearranged": "ethos_cp.simplify.rearrange_channels",
    "narrow branch detached": "ethos_cp.simplify.channels.with_narrow_branches_detached",
    "function fused into its writers": "ethos_cp.lower.passes.fusion._into_writers",
    "function fused into its readers": "ethos_cp.lower.passes.fusion._into_readers",
    "padding folded into a window": "ethos_cp.lower.passes.padding._reading",
    "copy became a view": "ethos_cp.lower.passes.sharing._merge_any",
    "copy became a fill": "ethos_cp.lower.passes.copies._fill",
    "lanes filled": "ethos_cp.lower.driver.fill_lanes",
}

_DEFAULTS = asdict(Options())
_U85_TOSA = [
    "BITWISE_AND",
    "BITWISE_NOT",
    "BITWISE_OR",
    "BITWISE_XOR",
    "EQUAL",
    "GREATER",
    "GREATER_EQUAL",
    "INTDIV",
    "LOGICAL_AND",
    "LOGICAL_NOT",
    "LOGICAL_OR",
    "LOGICAL_RIGHT_SHIFT",
    "LOGICAL_XOR",
    "REDUCE_ALL",
    "REDUCE_ANY",
    "SCATTER",
    "SELECT",
]
# The features that only some models or targets can have.
_NARROWER = {
    "U85": (
        *("execution: chain", "execution: striped chain", "execution: sparse weights"),
        *("execution: fast weight decoder", "execution: transposed or reversed output"),
        *("execution: reversed channels", "execution: planar output"),
    ),
    "TOSA on U85": ("execution: sums that start from 32-bit data",),
    "U55 or U65": ("execution: upscaling",),
    "TFLite": (
        "rewrite: narrow branch detached",
        "execution: WHILE",
        "execution: IF",
        "execution: several signatures",
        "execution: state on the NPU",
    ),
    "--conservative": ("execution: conservative, with an operator left to the CPU for it",),
    "--preserve-inputs": ("execution: tensor kept alive by a SHAPE",),
    "--runtime-state": ("execution: state copied by a RESHAPE",),
    "16 banks": ("execution: kernel that keeps tables",),
    "a cache": ("execution: spill from the cache",),
}


@contextmanager
def watching_rewrites(seen: set[str]) -> Iterator[None]:
    def watched(name, function):
        def call(*arguments):
            result = function(*arguments)
            if result and result is not arguments[0]:
                seen.add(f"rewrite: {name}")
            return result

        return call

    rules = tuple(replace(rule, apply=watched(_rule_name(rule), rule.apply)) for rule in simplify._RULES)
    with ExitStack() as stack:
        stack.enter_context(patch.object(simplify, "_RULES", rules))
        for name, path in _WATCHED.items():
            stack.enter_context(patch(path, watched(name, resolve_name(path))))
        yield


def _rule_name(rule) -> str:
    return f"{rule.apply.__module__.rpartition('.')[2]}: {rule.apply.__name__.strip('_').replace('_', ' ')}"


@cache
def expected() -> dict[str, str]:
    """What a long campaign must reach, and the models to which each applies."""
    scopes = {f"rewrite: {name}": "all" for name in _WATCHED}
    scopes |= {f"rewrite: {_rule_name(rule)}": "TFLite" for rule in simplify._RULES}
    scopes |= {"variant: plain": "all"} | {f"variant: {kind}": f"offered {kind}" for kind in CHOICES}
    scopes |= {f"execution: {name}": "all" for name in _WAYS}
    scopes |= {f"operator: {k}": "TFLite" if k in RULES["tflite"] else "TFLite on U85" for k in WIDER_RULES["tflite"]}
    scopes |= {f"TOSA operator: {kind}": "TOSA on U85" if kind in _U85_TOSA else "TOSA" for kind in RESULTS}
    return scopes | {feature: scope for scope, features in _NARROWER.items() for feature in features}


def scopes_of(compilation: Compilation, is_tosa: bool) -> set[str]:
    source, target = "TOSA" if is_tosa else "TFLite", compilation.target
    family = "U85" if target.npu.name in U85_NPUS else "U55 or U65"
    narrow = {"a cache": target.has_cache, "16 banks": target.npu.name in NPUS[:2]}
    flags = ("conservative", "preserve_inputs", "runtime_state")
    narrow |= {f"--{flag.replace('_', '-')}": getattr(compilation.options, flag) and not is_tosa for flag in flags}
    narrow |= {f"offered {choice.kind}": True for choice in compilation.program.choices}
    narrow |= {f"offered {kind}": True for kind in _variant_kinds(compilation) - {"plain"}}
    return {"all", source, family, f"{source} on {family}", *(scope for scope, holds in narrow.items() if holds)}


def features_of(compilation: Compilation, is_tosa: bool) -> set[str]:
    group, known = ("TOSA operator", RESULTS) if is_tosa else ("operator", WIDER_RULES["tflite"])
    program, build = compilation.program, _Build(compilation)
    on_cpu = {step.op.index for step in program.cpu_ops if not program.subgraph_of[step]}
    return {
        *(f"{group}: {op.kind}" for op in compilation.graph.ops if op.index not in on_cpu and op.kind in known),
        *(f"execution: {name}" for name, is_used in _WAYS.items() if is_used(build)),
        *(f"type: {kernel.ifm.dtype}" for kernel in build.kernels),
        *(f"variant: {kind}" for kind in _variant_kinds(compilation)),
        *(f"option: {name}" for name, value in asdict(compilation.options).items() if value != _DEFAULTS[name]),
        f"goal: {compilation.options.optimise}",
        f"status: {compilation.status}",
        f"npu: {compilation.target.npu.name}",
        f"memory mode: {compilation.target.memory_mode}",
    }


def _variant_kinds(compilation: Compilation) -> set[str]:
    return {word.partition(":")[0] for word in re.split("[ |]", compilation.schedule.variant)}


class _Build:
    def __init__(self, compilation: Compilation) -> None:
        self.compilation, self.program, schedule = compilation, compilation.program, compilation.schedule
        self.kernels, self.turns = list(self.program.kernels), schedule.turns
        self.places = dict(zip(buffers_of(self.program), schedule.places, strict=True))
        self.plans = [plan for turn in self.turns for plan in turn.kernels]
        self.commands = [command for call in compilation.image.calls for command in decode(call.payload).commands]
        self.work = [command for command in self.commands if isinstance(command, KernelCommand)]

    def added(self, kind: str) -> bool:
        return any((step.op.kind, step.op.index) == (kind, None) for step in self.program.cpu_ops)

    def overlaps(self) -> Iterator[tuple[bool, bool]]:
        """For each turn whose output shares bytes with an input: whether it is striped, and whether bottom up."""
        for turn in filter(lambda turn: turn.kernels, self.turns):
            kernels = [self.kernels[plan.kernel] for plan in turn.kernels]
            target = self.places[kernels[-1].ofm.buffer]
            sources = {self.places.get(view.buffer) for kernel in kernels for view in kernel.inputs} - {None, target}
            if any(_share_bytes(source, target) for source in sources):
                yield len(turn.stripes) > 1, turn.stripes[-1].end_row < kernels[-1].ofm.height


def _share_bytes(a, b) -> bool:
    return a.region == b.region and a.address < b.address + b.size_bytes and b.address < a.address + a.size_bytes


def _wraps(feature_map) -> bool:
    return feature_map.height0 < feature_map.shape.height


_WAYS = {
    "cascade": lambda b: any(len(turn.kernels) > 1 for turn in b.turns),
    "cascade of 4 or more": lambda b: any(len(turn.kernels) > 3 for turn in b.turns),
    "read wraps round a ring": lambda b: any(_wraps(each) for work in b.work for each in work.inputs),
    "write wraps round a ring": lambda b: any(_wraps(work.ofm) for work in b.work),
    "overlap, top down": lambda b: (True, False) in b.overlaps(),
    "overlap, bottom up": lambda b: (True, True) in b.overlaps(),
    "in place": lambda b: (False, False) in b.overlaps(),
    "channel-sliced pair": lambda b: any(place.is_slice for place in b.places.values()),
    "streamed weights": lambda b: any(plan.weight_mode == "streamed" for plan in b.plans),
    "resident weights": lambda b: any(plan.weight_mode == "resident" for plan in b.plans),
    "sliced weights": lambda b: any(plan.weight_mode == "sliced" for plan in b.plans),
    "prefetched weights": lambda b: any(
        buffer.first_turn < number
        for number, turn in enumerate(b.turns)
        for plan in turn.kernels
        for buffer in plan.weight_buffers
    ),
    "kernel that keeps tables": lambda b: any(plan.keeps_luts for plan in b.plans),
    "table in a later slot": lambda b: any(work.lut_slot for work in b.work),
    "spill from the cache": lambda b: (
        b.compilation.image.cache_bytes > 0
        and any(p.region == ARENA and buffer not in b.program.ports.values() for buffer, p in b.places.items())
    ),
    "kernels reordered": lambda b: [plan.kernel for plan in b.plans] != list(range(len(b.plans))),
    "regrouped rows": lambda b: any(plan.form.startswith("regrouped") for plan in b.plans),
    "packed kernel": lambda b: any(plan.form.startswith("packed") for plan in b.plans),
    "flat or transposed kernel": lambda b: any(plan.form in ("flat", "transposed") for plan in b.plans),
    "NHCWB16": lambda b: any(work.ofm.bricked for work in b.work),
    "upscaling": lambda b: any(work.window.upscale is not Upscale.NONE for work in b.work),
    "wait for a kernel": lambda b: any(isinstance(command, KernelWait) for command in b.commands),
    "several NPU segments": lambda b: len(b.compilation.image.calls) > 1,
    "state on the NPU": lambda b: any(buffer.is_state for buffer in b.places),
    "state on the CPU": lambda b: any(step.op.touches_state for step in b.program.cpu_ops),
    "several inputs": lambda b: len(b.program.inputs) > 1,
    "several outputs": lambda b: len(b.program.outputs) > 1,
    "placement cut": lambda b: b.compilation.proof.cuts > 0,
    "tensor kept alive by a SHAPE": lambda b: b.added("SHAPE"),
    "state copied by a RESHAPE": lambda b: b.added("RESHAPE"),
    "WHILE": lambda b: any(step.op.kind == "WHILE" for step in b.program.cpu_ops),
    "IF": lambda b: any(step.op.kind == "IF" for step in b.program.cpu_ops),
    "several signatures": lambda b: len(b.compilation.image.entries) > 1,
    "ring in NHWC": lambda b: any(p.ring_rows and not (p.bricked or p.is_slice) for p in b.places.values()),
    "separate regions for inputs and outputs": lambda b: bool(b.program.external),
    "chain": lambda b: any(work.links for work in b.work),
    "striped chain": lambda b: any(
        len(t.stripes) > 1 and b.kernels[p.kernel].links for t in b.turns for p in t.kernels
    ),
    "fast weight decoder": lambda b: any(getattr(work, "fast_weights", False) for work in b.work),
    "sparse weights": lambda b: any(getattr(work, "sparse_weights", False) for work in b.work),
    "transposed or reversed output": lambda b: any(work.is_rearranged for work in b.work),
    "planar output": lambda b: any(kernel.ofm.plane_bytes for kernel in b.kernels),
    "reversed channels": lambda b: any(getattr(work, "reversed_axis", None) == 2 for work in b.work),
    "sums that start from 32-bit data": lambda b: any(getattr(work, "starts_from_ifm2", False) for work in b.work),
    "conservative": lambda b: b.compilation.options.conservative,
    "conservative, with an operator left to the CPU for it": lambda b: any(
        "--conservative" in step.reason for step in b.program.cpu_ops
    ),
}
