"""Changes to emitted streams, and judges of their harm that share no rule with the hazard check."""

import itertools
from dataclasses import replace

import numpy as np

from devkit.simulation import decode
from ethos_cp.errors import InputError
from ethos_cp.hw.registers import Code
from ethos_cp.sim.commands import DmaCommand, DmaWait, KernelCommand, KernelWait
from ethos_cp.sim.decoding import instructions
from ethos_cp.sim.footprint import element_addresses
from ethos_cp.sim.payload import unwrap
from ethos_cp.sim.registry import simulator_for, simulator_of
from ethos_cp.sim.simulator import Simulator

NO_OPERATION = int(Code.PMU_MASK)


def changed(payload, codes, change):
    """One payload for each instruction with one of these codes, with `change` applied to its last word."""
    npu, _, offset, words = unwrap(payload)
    for position, code, _ in instructions(words, set(simulator_of(npu).family.codes.values())):
        at = position + bool(code & 0x4000)
        if code in codes and (word := change(words[at])) != words[at]:
            yield with_word(payload, offset // 4 + at, word)


def with_word(payload, number, word):
    return payload[: 4 * number] + (word % (1 << 32)).to_bytes(4, "little") + payload[4 * number + 4 :]


def with_payload(image, payload):
    (call,) = image.steps
    return replace(image, steps=(replace(call, payload=payload),))


def delayed(stream, slow, wait, depth):
    """The commands in the order in which they finish, if those of one queue finish as late as they may."""
    order, queue = [], []
    for command in stream.commands:
        if isinstance(command, slow):
            queue.append(command)
        elif not isinstance(command, wait):
            order.append(command)
        while len(queue) > (command.outstanding if isinstance(command, wait) else depth):
            order.append(queue.pop(0))
    return stream._replace(commands=(*order, *queue))


def fails_on_slow_hardware(image, reference):
    """Whether the outputs are wrong when DMAs, or kernels, are as slow as the stream allows."""
    stream = decode(image.calls[0].payload)
    for queue in ((DmaCommand, DmaWait, stream.npu.dmas_in_flight), (KernelCommand, KernelWait, 2)):
        slow = delayed(stream, *queue)
        family = replace(simulator_for(image).family, decode=lambda _, slow=slow: slow)
        try:
            found = Simulator(family).machine(image, run_on_cpu=None).run(reference.inputs[0])
        except InputError:  # weights that have not arrived
            return True
        if not all(map(np.array_equal, found, reference.outputs[0])):
            return True
    return False


def runs_too_far_ahead(stream):
    """Whether a job may read an element before its block is written, going through the elements one by one."""
    previous = None
    for command in stream.commands:
        if isinstance(command, KernelWait) and command.outstanding == 0:
            previous = None
        elif isinstance(command, KernelCommand):
            if previous and _reads_too_early(previous, command):
                return True
            previous = command
    return False


def _reads_too_early(previous, command):
    written = _addresses(previous.members[-1].ofm)
    last_blocks = [set(written[np.ix_(*block)].ravel()) for block in list(_blocks(previous))[:-8:-1]]
    jobs = (job for member in command.members for job in enumerate(itertools.islice(_jobs(member), command.blockdep)))
    return any(read & block for job, read in jobs for block in last_blocks[: command.blockdep - job])


def _addresses(feature_map):
    """Of each byte, as (y, x, channel, byte)."""
    return element_addresses(feature_map, feature_map.region << 32)[..., None] + np.arange(feature_map.element_bytes)


def _pieces(extent, size):
    return [range(start, min(start + size, extent)) for start in range(0, extent, size)]


def _blocks(command):
    return itertools.product(*map(_pieces, command.shape, command.block))


def _jobs(command):
    window = command.window
    height, width, depth = command.shape if command.operation.is_elementwise else command.ifm.shape

    def met(outputs, stride, span, padding, extent):
        inputs = {(output * stride + tap - padding) // window.zoom for output in outputs for tap in range(span)}
        return sorted(inputs & set(range(extent)))

    for rows, columns, channels in _blocks(command):
        rows = met(rows, window.stride_y, window.span_y, window.pad_top, height)
        columns = met(columns, window.stride_x, window.span_x, window.pad_left, width)
        for part in _pieces(depth, command.slice_depth) if command.operation.mixes_channels else [channels]:
            operands = (_addresses(source) for source in command.inputs)
            spread = (np.broadcast_to(each, (height, width, depth, each.shape[3])) for each in operands)
            yield {address for each in spread for address in each[np.ix_(rows, columns, part)].ravel()}
