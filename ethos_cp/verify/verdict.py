"""Compares a compiled file, run in the simulator, with the reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.formats.format import CompiledFile
from ethos_cp.formats.registry import read_compiled, read_source
from ethos_cp.ir.graph import Array, Graph, Tensor
from ethos_cp.ir.image import Image
from ethos_cp.ir.micro import UNLOADABLE, describe_missing, is_unloadable, missing_kernels
from ethos_cp.sim.findings import Hazard
from ethos_cp.sim.machine import Machine
from ethos_cp.sim.registry import simulator_for
from ethos_cp.verify.reference import DEFAULT_RUNS, Reference, entries_of, run_reference

_SATURATED_SHARE = 0.9


@dataclass(frozen=True)
class Verdict:
    runs: int  # that gave equal outputs
    difference: str | None  # the first
    hazards: tuple[Hazard, ...]
    warnings: tuple[str, ...]  # why passing may prove less than it seems to
    method: str  # of the reference
    missing_kernels: tuple[str, ...] = ()  # that the file's CPU operators need, and TensorFlow Lite Micro lacks
    is_unloadable: bool = False  # by Micro

    @property
    def ok(self) -> bool:
        return self.difference is None and not self.hazards

    def __str__(self) -> str:
        """Leaves the warnings out."""
        missing = [f"Warning: {describe_missing(self.missing_kernels)}."] if self.missing_kernels else []
        return "\n".join([self._result(), *missing, *[f"Warning: {UNLOADABLE}."] * self.is_unloadable])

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
    return judge(run_reference(as_compiled(source, compiled), inputs, runs, seed), compiled)


def as_compiled(source: bytes, compiled: bytes) -> bytes:
    """The source, less what the compiled file shows to have been dropped: other signatures, or float conversions."""
    model, file = read_source(source), read_compiled(compiled)
    options = (file.provenance or {}).get("options")
    if isinstance(options, dict) and isinstance(name := options.get("signature"), str):
        model = model.only_signature(name)
    if any(_mismatches({entry: model.subgraphs[entry] for entry in entries_of(model)}, file)):
        stripped = model.with_integer_edges()
        if not any(_mismatches({entry: stripped.subgraphs[entry] for entry in entries_of(model)}, file)):
            return stripped.data
    return model.data


def judge(reference: Reference, compiled: bytes) -> Verdict:
    file = read_compiled(compiled)
    image, simulator = file.image, simulator_for(file.image)
    for mismatch in _mismatches(reference.entries, file):
        raise InputError(
            f"the files do not belong together: {mismatch}. Give the model that the file was compiled from"
        )
    cpu = file.cpu(reference.uses_micro)
    hazards = (*file.loading_hazards(), *simulator.hazards(image, strict=file.is_ours))
    runs, difference = 0, None if file.is_raw else next(_changed_quantisation(reference.entries, image), None)
    if difference is None and not any(hazard.kind.prevents_running for hazard in hazards):
        runs, difference = _compare(reference, simulator.machine(image, cpu, strict=file.is_ours))
    missing = tuple(missing_kernels(file.all_ops))
    return Verdict(
        runs, difference, hazards, tuple(_warnings(reference)), reference.method, missing, is_unloadable(image)
    )


def _described(*tensors: Tensor) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors) or "none"


def _counted(*tensors: Tensor) -> str:
    return ", ".join(f"{tensor.size} values in {tensor.size_bytes} bytes" for tensor in tensors) or "none"


def _mismatches(entries: Mapping[int, Graph], file: CompiledFile) -> Iterator[str]:
    image, described = file.image, _counted if file.is_raw else _described
    for number, graph in entries.items():
        _, inputs, outputs = image.subgraphs.get(number, ((), (), ()))
        for role, ours, theirs in (("inputs", graph.inputs, inputs), ("outputs", graph.outputs, outputs)):
            if described(*ours) != described(*theirs):
                yield (
                    f"the source's {role}{f' of subgraph {number}' * bool(number)} are {described(*ours)}, "
                    f"but the compiled file's are {described(*theirs)}"
                )


def _changed_quantisation(entries: Mapping[int, Graph], image: Image) -> Iterator[str]:
    sides = entries.values(), [image.subgraphs[number] for number in entries]
    edges = ([tensor for each in side for tensor in (*each.inputs, *each.outputs)] for side in sides)
    for ours, theirs in zip(*edges, strict=True):
        before, after = (
            (t.quantisation.scale, t.quantisation.zero_point) if t.quantisation else None for t in (ours, theirs)
        )
        if before and before != after and not ours.dtype.startswith("float"):
            yield f"the scale and zero point of '{ours.name}' are {before} in the source, but {after} once compiled"


def _compare(reference: Reference, machine: Machine) -> tuple[int, str | None]:
    for run, inferences in enumerate(reference.runs):
        for entry, inputs, wanted, kind in inferences:
            named = f"run {run + 1} ({kind}){f' of subgraph {entry}' * bool(entry)}"
            try:
                found = machine.run(inputs, entry)
            except InputError as error:
                return run, f"{named} did not finish: {error}"
            for tensor, expected, actual in zip(reference.entries[entry].outputs, wanted, found, strict=True):
                if difference := _difference(np.asarray(expected), np.asarray(actual)):
                    return run, f"in {named}, output '{tensor.name}' {difference}"
    return len(reference.runs), None


def _difference(expected: Array, actual: Array) -> str | None:
    if expected.size != actual.size:
        return f"has {actual.size} values, not {expected.size}"
    if actual.itemsize == expected.itemsize:  # a raw file does not say whether its values are signed
        actual = actual.view(expected.dtype)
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
    tensors = [tensor for graph in reference.entries.values() for tensor in graph.outputs]
    outputs = ([array for inference in run for array in inference.outputs] for run in reference.runs)
    for tensor, runs in zip(tensors, zip(*outputs, strict=True), strict=True):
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
