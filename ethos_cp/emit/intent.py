"""States what the commands are meant to read and write, in the program's terms and with no address of the plan's."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from ethos_cp.emit.constants import ConstantPool
from ethos_cp.ir.intent import Intent, KernelIntent, Labels
from ethos_cp.ir.program import Buffer, Program
from ethos_cp.schedule.launches import KernelLaunch
from ethos_cp.schedule.liveness import buffers_of
from ethos_cp.schedule.placed_views import PlacedView


def intent_of(
    program: Program, launches: Sequence[KernelLaunch], constants: ConstantPool, preserve_inputs: bool
) -> Intent:
    """`constants` must already hold everything that `launches` read from flash."""
    buffers = buffers_of(program)
    starts = accumulate((buffer.size_bytes for buffer in buffers), initial=len(bytes(constants)))
    own: Mapping[Buffer, int] = dict(zip(buffers, starts, strict=False))
    firsts = {buffer: own[program.borrowed.get(buffer, buffer)] for buffer in buffers}

    def labels(part: PlacedView) -> Labels:
        view, data = part.view, part.view.buffer.data
        first = firsts[view.buffer] if data is None else constants.add(data).start
        return Labels(first + part.offset, view.stride_y, view.stride_x)

    def meant(launch: KernelLaunch) -> KernelIntent:
        lut = constants.add(launch.kernel.lut.data).start if launch.kernel.lut else None
        inputs = list(launch.inputs)
        if launch.kernel.swapped and launch.kernel.ifm2:
            inputs[:2] = inputs[1], inputs[0]
        return KernelIntent(tuple(map(labels, inputs)), labels(launch.ofm), launch.sources, lut)

    state = (tensor for tensor in program.ports if tensor.is_variable)
    return Intent(
        tuple(map(meant, launches)),
        {tensor: firsts[buffer] for tensor, buffer in program.ports.items()},
        {0: "constants"} | {first: buffer.name for buffer, first in own.items()},
        (*state, *(program.inputs if preserve_inputs else ())),
    )
