"""Checks the offline memory plan, which the runtime takes on trust."""

from collections.abc import Iterator, Sequence

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.image import NpuCall
from ethos_cp.ir.runtime import takes_working_memory
from ethos_cp.sim.findings import Finding, Kind
from ethos_cp.sim.memory_map import MAX_REGIONS, MemoryMap, operands
from ethos_cp.sim.moments import COPY, Moment

_COPIES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")  # their kernels allow the output to be the input


def check_places(memory_map: MemoryMap) -> Iterator[Finding]:
    for tensor, place in memory_map.places.items():
        if place.start % ((place.end - place.start) // tensor.size):
            yield Kind.ALIGNMENT, f"the {tensor.dtype} tensor '{tensor.name}' is at offset {place.start}"
    if memory_map.strict:
        yield from _check_state_lasts(memory_map)


def check_start(memory_map: MemoryMap, entry: int) -> Iterator[Finding]:
    initial = memory_map.initial_tensors(entry)
    for number, tensor in enumerate(initial):
        yield from _collisions(memory_map, tensor, initial[:number])


def _check_state_lasts(memory_map: MemoryMap) -> Iterator[Finding]:
    """After the last call, only the operators that list a tensor keep the runtime's own buffers off it."""
    listed = set(memory_map.image.outputs)
    for step in reversed(memory_map.image.steps):
        if isinstance(step, NpuCall):
            return
        listed.update(step.operands)
        for tensor in memory_map.variables if takes_working_memory(step) else ():
            if tensor in memory_map.image.offsets and tensor not in listed:
                yield Kind.COLLISION, f"the runtime may lend the bytes of '{tensor.name}' to {step.kind}"


def check_step(memory_map: MemoryMap, moment: Moment) -> Iterator[Finding]:
    step, live = moment.step, set(moment.before)
    for tensor in operands(step):
        if tensor not in live and tensor.data is None and tensor.size_bytes:
            yield Kind.UNDEFINED_READ, f"no earlier operator writes '{tensor.name}'"
    if isinstance(step, NpuCall):
        yield from _check_bases(memory_map, step)
    elif step.kind == COPY:
        yield from _check_copy(memory_map, step, moment.before)
    else:
        yield from _check_cpu(memory_map, step, moment.before)


def _check_bases(memory_map: MemoryMap, call: NpuCall) -> Iterator[Finding]:
    if call.scratch_offset % ALIGNMENT_BYTES:
        yield Kind.DRIVER, f"the scratch tensor's offset {call.scratch_offset} is no multiple of 16"
    for tensor in (*call.inputs, *call.outputs)[: MAX_REGIONS - 3]:
        if (offset := memory_map.image.offsets.get(tensor, 0)) % ALIGNMENT_BYTES:
            yield Kind.DRIVER, f"'{tensor.name}' is a region's base, but its offset {offset} is no multiple of 16"


def _check_cpu(memory_map: MemoryMap, op: Op, live: Sequence[Tensor]) -> Iterator[Finding]:
    for number, output in enumerate(op.outputs):
        if (
            op.kind in _COPIES
            and op.operands
            and memory_map.places.get(output) == memory_map.places.get(op.operands[0])
        ):
            continue
        yield from _collisions(memory_map, output, (*live, *op.outputs[:number]))


def _check_copy(memory_map: MemoryMap, copy: Op, live: Sequence[Tensor]) -> Iterator[Finding]:
    """A target may lie exactly on its source, or on another copy of that."""
    places, pairs = memory_map.places, list(zip(copy.operands, copy.outputs, strict=True))
    for number, (source, target) in enumerate(pairs):
        if places.get(target) != places.get(source):
            earlier = (t for origin, t in pairs[:number] if (origin, places.get(t)) != (source, places.get(target)))
            yield from _collisions(memory_map, target, (*live, *earlier))


def _collisions(memory_map: MemoryMap, tensor: Tensor, others: Sequence[Tensor]) -> Iterator[Finding]:
    place = memory_map.places.get(tensor)
    for other in others if place else ():
        taken = memory_map.places.get(other)
        if place and taken and other is not tensor and place.start < taken.end and taken.start < place.end:
            yield Kind.COLLISION, f"'{tensor.name}' and '{other.name}' share offset {max(place.start, taken.start)}"
