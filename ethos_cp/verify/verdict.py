"""Compares a compiled file, run in the simulator, with the reference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.formats.registry import read_compiled
from ethos_cp.ir.graph import Array, Graph, Tensor
from ethos_cp.ir.image import Image
from ethos_cp.ir.micro import describe_missing, missing_kernels
from ethos_cp.sim.hazards.kinds import Hazard
from ethos_cp.sim.machine import Machine
from ethos_cp.sim.registry import simulator_for
from ethos_cp.verify.reference import DEFAULT_RUNS, Reference, run_reference

_SATURATED_SHARE = 0.9


@dataclass(frozen=True)
class Verdict:
    runs: int  # that gave equal outputs
    difference: str | None  # the first
    hazards: tuple[Hazard, ...]
    warnings: tuple[str, ...]  # why passing may prove less than it seems to
    method: str  # of the reference
    missing_kernels: tuple[str, ...] = ()  # that the file's CPU operators need, and TensorFlow Lite Micro lacks

    @property
    def ok(self) -> bool:
        return self.difference is None and not self.hazards

    def __str__(self) -> str:
        """Leaves the warnings out."""
        missing = [f"Warning: {describe_missing(self.missing_kernels)}."] if self.missing_kernels else []
        return "\n".join([self._result(), *missing])

    def _result(self) -> str:
        if self.ok:
            runs = f"{self.runs} run{'s' * (self.runs != 1)}"
            return f"Verified: no hazards, and in {runs} every output equals that of {self.method}."
        lines = [f"Hazard: {hazard}" for hazard in self.hazards[:1]]
        if len(self.hazards) > 1:
            lines[0] += f" (and {len(self.hazards) - 1} more)"
        return "\n".join(lines + ([f"Difference: {self.difference}"] if self.difference else []))


def verify(
    source: bytes, compiled: bytes, inputs: Sequence[Array] | None = None, runs: int = DEFAULT_RUNS, seed: int = 0
) -> Verdict:
    """Whether the compiled file computes the source's bits and is free of hazards. State is kept between runs.

    `inputs` replaces the seeded inputs: one array for each model input, with an extra first axis for several runs.
    """
    return judge(run_reference(source, inputs, runs, seed), compiled)


def judge(reference: Reference, compiled: bytes) -> Verdict:
    file = read_compiled(compiled)
    image, simulator = file.image, simulator_for(file.image)
    _require_same_interface(reference.graph, image)
    cpu = file.cpu(reference.uses_micro)
    hazards = (*file.loading_hazards(), *simulator.hazards(image, strict=file.is_ours))
    runs, difference = 0, next(_changed_quantisation(reference.graph, image), None)
    if difference is None and not any(hazard.kind.prevents_running for hazard in hazards):
        runs, difference = _compare(reference, simulator.machine(image, cpu, strict=file.is_ours))
    missing = tuple(missing_kernels(file.all_ops))
    return Verdict(runs, difference, hazards, tuple(_warnings(reference)), reference.method, missing)


def _described(*tensors: Tensor) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors) or "none"


def _require_same_interface(graph: Graph, image: Image) -> None:
    for role, ours, theirs in (("inputs", graph.inputs, image.inputs), ("outputs", graph.outputs, image.outputs)):
        if _described(*ours) != _described(*theirs):
            raise InputError(
                f"the files do not belong together: the source's {role} are {_described(*ours)}, but the compiled "
                f"file's are {_described(*theirs)}. Give the model that the file was compiled from"
            )


def _changed_quantisation(graph: Graph, image: Image) -> Iterator[str]:
    for ours, theirs in zip((*graph.inputs, *graph.outputs), (*image.inputs, *image.outputs), strict=True):
        before, after = (
            (t.quantisation.scale, t.quantisation.zero_point) if t.quantisation else None for t in (ours, theirs)
        )
        if before and before != after and not ours.dtype.startswith("float"):
            yield f"the scale and zero point of '{ours.name}' are {before} in the source, but {after} once compiled"


def _compare(reference: Reference, machine: Machine) -> tuple[int, str | None]:
    for run, (inputs, wanted, kind) in enumerate(
        zip(reference.inputs, reference.outputs, reference.kinds, strict=True)
    ):
        try:
            found = machine.run(inputs)
        except InputError as error:
            return run, f"run {run + 1} ({kind}) did not finish: {error}"
        for tensor, expected, actual in zip(reference.graph.outputs, wanted, found, strict=True):
            if difference := _difference(np.asarray(expected), np.asarray(actual)):
                return run, f"in run {run + 1} ({kind}), output '{tensor.name}' {difference}"
    return len(reference.inputs), None


def _difference(expected: Array, actual: Array) -> str | None:
    if expected.size != actual.size:
        return f"has {actual.size} values, not {expected.size}"
    actual = actual.reshape(expected.shape)
    wrong = (expected != actual) & ~((expected != expected) & (actual != actual))  # NaN counts as equal to NaN
    if not wrong.any():
        return None
    index = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"differs in {np.count_nonzero(wrong)} of {wrong.size} values; "
        f"the first, at {list(index)}, is {actual[index]} where the reference has {expected[index]}"
    )


def _warnings(reference: Reference) -> Iterator[str]:
    for code in reference.stand_ins:
        yield f"no reference kernel runs the custom operator {code}, so a stand-in checked that it gets the same inputs"
    for tensor, runs in zip(reference.graph.outputs, zip(*reference.outputs, strict=True), strict=True):
        values = np.concatenate([np.ravel(run) for run in runs])
        if tensor.data is not None or not values.size:
            continue
        _, counts = np.unique(values, return_counts=True)
        # Two, since a saturated output sits at both ends of its range.
        share = np.sort(counts)[-2:].sum() / values.size
        if share >= _SATURATED_SHARE and values.dtype != bool and values.size > 2:
            yield (
                f"output '{tensor.name}' is too saturated to show a small error: {share:.0%} of its values are one of "
                "two numbers. Give real inputs, or also verify the model without its last operators"
            )
