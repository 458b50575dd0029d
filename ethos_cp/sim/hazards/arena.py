"""Checks the offline memory plan, which the runtime takes on trust."""

from collections.abc import Iterator, Sequence

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.image import NpuCall
from ethos_cp.ir.runtime import takes_working_memory
from ethos_cp.sim.hazards.kinds import Finding, Kind
from ethos_cp.sim.layout import MAX_REGIONS, Layout, Moment, operands

_COPIES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")  # their kernels allow the output to be the input


def check_ends(layout: Layout) -> Iterator[Finding]:
    image, initial = layout.image, layout.initial_tensors
    for number, tensor in enumerate(initial):
        yield from _collisions(layout, tensor, initial[:number])
    written = {*initial, *(tensor for step in image.steps for tensor in step.outputs)}
    for tensor in image.outputs:
        if tensor not in written and tensor.data is None:
            yield Kind.UNDEFINED_READ, f"nothing writes the model's output '{tensor.name}'"
    for tensor, place in layout.places.items():
        if place.start % ((place.end - place.start) // tensor.size):
            yield Kind.ALIGNMENT, f"the {tensor.dtype} tensor '{tensor.name}' is at offset {place.start}"
    if layout.strict:
        yield from _check_state_lasts(layout)


def _check_state_lasts(layout: Layout) -> Iterator[Finding]:
    """After the last call, only the operators that list a tensor keep the runtime's own buffers off it."""
    listed = set(layout.image.outputs)
    for step in reversed(layout.image.steps):
        if isinstance(step, NpuCall):
            return
        listed.update(step.operands)
        for tensor in layout.variables if takes_working_memory(step) else ():
            if tensor in layout.image.offsets and tensor not in listed:
                yield Kind.COLLISION, f"the runtime may lend the bytes of '{tensor.name}' to {step.kind}"


def check_step(layout: Layout, moment: Moment) -> Iterator[Finding]:
    step, live = moment.step, set(moment.before)
    for tensor in operands(step):
        if tensor not in live and tensor.data is None and tensor.size_bytes:
            yield Kind.UNDEFINED_READ, f"no earlier operator writes its input '{tensor.name}'"
    yield from _check_bases(layout, step) if isinstance(step, NpuCall) else _check_cpu(layout, step, moment.before)


def _check_bases(layout: Layout, call: NpuCall) -> Iterator[Finding]:
    if call.scratch_offset % ALIGNMENT_BYTES:
        yield Kind.DRIVER, f"the scratch tensor's offset {call.scratch_offset} is no multiple of 16"
    for tensor in (*call.inputs, *call.outputs)[: MAX_REGIONS - 3]:
        if (offset := layout.image.offsets.get(tensor, 0)) % ALIGNMENT_BYTES:
            yield Kind.DRIVER, f"'{tensor.name}' is a region's base, but its offset {offset} is no multiple of 16"


def _check_cpu(layout: Layout, op: Op, live: Sequence[Tensor]) -> Iterator[Finding]:
    for number, output in enumerate(op.outputs):
        if op.kind in _COPIES and op.operands and layout.places.get(output) == layout.places.get(op.operands[0]):
            continue
        yield from _collisions(layout, output, (*live, *op.outputs[:number]))


def _collisions(layout: Layout, tensor: Tensor, others: Sequence[Tensor]) -> Iterator[Finding]:
    place = layout.places.get(tensor)
    for other in others if place else ():
        taken = layout.places.get(other)
        if place and taken and other is not tensor and place.start < taken.end and taken.start < place.end:
            yield Kind.COLLISION, f"'{tensor.name}' and '{other.name}' share offset {max(place.start, taken.start)}"
