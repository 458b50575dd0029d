"""Follows the bytes that one `ethos-u` operator reads and writes, and the commands that may run at once."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.hw.driver import ACTION_NOP
from ethos_cp.hw.npu import ALIGNMENT_BYTES, BRICK_CHANNELS, KERNELS_IN_FLIGHT, LUT_SLOT_BYTES, Hwc, Npu
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.ir.image import NpuCall
from ethos_cp.sim.boxes import ByteBox
from ethos_cp.sim.commands import NOWHERE, Command, DmaCommand, DmaWait, FeatureMap, KernelCommand, KernelWait, Stream
from ethos_cp.sim.family import AnyFamily
from ethos_cp.sim.findings import Finding, Kind
from ethos_cp.sim.footprint import ByteBoxes, Canvas, dma_view, element_addresses, map_bytes
from ethos_cp.sim.hazards import blockdep
from ethos_cp.sim.memory_map import MappedRegion, MemoryMap
from ethos_cp.sim.moments import Moment
from ethos_cp.sim.payload import unwrap

_MOST_REPEATS = 64  # of one byte in one feature map; it bounds the time that a damaged stream can take


class Ledger:
    """One flag for each byte of a layout."""

    def __init__(self, memory_map: MemoryMap) -> None:
        self.memory_map = memory_map
        self.defined = np.zeros(memory_map.size_bytes, bool)
        self.written = np.zeros(memory_map.size_bytes, bool)  # by the current operator
        self.canvas = Canvas(memory_map.size_bytes)
        for place, _ in memory_map.constants:
            place.of(self.defined)[:] = True


def check_call(
    family: AnyFamily, ledger: Ledger, call: NpuCall, moment: Moment
) -> Iterator[tuple[Finding, int | None]]:
    """Each finding comes with its command's position, if it has one."""
    try:
        stream = family.decode(call.payload)
    except InputError as error:
        yield (Kind.DRIVER, str(error)), None
        return
    yield from ((finding, None) for finding in _check_header(call.payload, stream))
    if ledger.memory_map.strict and len(stream.commands) == 1:
        yield (Kind.DRIVER, "the call does no work, yet makes the driver invalidate the CPU's results"), None
    places = ledger.memory_map.places
    for place in moment.lost:
        place.of(ledger.defined)[:] = False
    for tensor in filter(places.__contains__, moment.before):
        places[tensor].of(ledger.defined)[:] = True
        places[tensor].of(ledger.written)[:] = False
    checker = _Checker(family, ledger, ledger.memory_map.regions(call, stream.npu), stream.npu)
    for command in stream.commands:
        for finding in checker.check(command):
            yield finding, command.position
    for tensor in filter(places.__contains__, moment.after):
        if tensor in call.outputs or (tensor.is_variable and tensor in call.inputs):
            if not places[tensor].of(ledger.defined).all():
                yield (Kind.UNDEFINED_READ, f"part of its output '{tensor.name}' is left undefined"), None
        elif places[tensor].of(ledger.written).any():
            yield (Kind.COLLISION, f"it overwrites '{tensor.name}', which is needed later"), None


def _check_header(payload: bytes, stream: Stream) -> Iterator[Finding]:
    if len(payload) % 4:
        yield Kind.DRIVER, f"the payload's {len(payload)} bytes are no whole number of words"
    if stream.offset_bytes % ALIGNMENT_BYTES:
        yield Kind.DRIVER, f"the command stream starts at byte {stream.offset_bytes}, which is no multiple of 16"
    if stream.words >= 1 << 22:
        yield Kind.DRIVER, "the command stream is not under 16 MiB"
    words = np.frombuffer(payload, "<u4", len(payload) // 4)
    if np.any(words[stream.offset_bytes // 4 + stream.words :] & 0xFF != ACTION_NOP):
        yield Kind.DRIVER, "the payload goes on after its command stream"
    architecture = unwrap(payload).architecture
    if architecture >> 20 != stream.npu.architecture >> 20:
        yield Kind.DRIVER, f"the architecture is {architecture >> 28}.{architecture >> 20 & 255}, not the NPU's"


def _extent(footprint: ByteBoxes) -> int:
    return sum(box.end - box.start for box in footprint)


class _Access(NamedTuple):
    name: str
    region: int
    boxes: ByteBoxes
    feature_map: FeatureMap | None = None
    member: KernelCommand | None = None  # that makes it


class _InFlight(NamedTuple):
    command: KernelCommand | DmaCommand
    reads: ByteBoxes
    writes: ByteBoxes


class _Checker:
    def __init__(self, family: AnyFamily, ledger: Ledger, regions: dict[int, MappedRegion], npu: Npu) -> None:
        self.family, self.ledger, self.regions, self.npu = family, ledger, regions, npu
        self.meet = ledger.canvas.meet
        # Starting a kernel implies that those beyond the queue's depth have finished, as Vela's streams show. None of
        # them shows the same of a DMA, so only a wait ends one.
        self.kernels: deque[_InFlight] = deque(maxlen=KERNELS_IN_FLIGHT)
        self.dmas: deque[_InFlight] = deque()
        self.kept: object = None  # the layout of the sums that the last kernel left in the accumulators

    def check(self, command: Command) -> Iterator[Finding]:
        if isinstance(command, KernelWait | DmaWait):
            queue = self.kernels if isinstance(command, KernelWait) else self.dmas
            while len(queue) > command.outstanding:
                queue.popleft()
        elif isinstance(command, KernelCommand | DmaCommand):
            members = command.members if isinstance(command, KernelCommand) else (command,)
            if unset := dict.fromkeys(code.name for member in members for code in member.unset):
                yield Kind.UNSET_REGISTER, ", ".join(unset)
            yield from self.kernel(command) if isinstance(command, KernelCommand) else self.dma(command)

    def base(self, region: int) -> int:
        return self.regions[region].base if region in self.regions else 0

    def kernel(self, command: KernelCommand) -> Iterator[Finding]:
        ofm = command.members[-1].ofm
        reads, base = [read for member in command.members for read in self.reads(member)], self.base(ofm.region)
        writes = (
            map_bytes(ofm, base, whole_bricks=True) if ofm.in_memory else []
        )  # a partial brick may be written whole
        findings = [
            *self.family.check_kernel(command, self.npu, self.ledger.memory_map.strict),
            *self.check_ranges(reads, [_Access("OFM", ofm.region, writes, ofm)] if writes else []),
            *self.check_accumulators(command),
        ]
        yield from findings
        if any(kind.prevents_running for kind, _ in findings):
            return
        yield from self.check_defined(reads)
        if writes:
            yield from self.check_overlaps(command.members[-1], reads, writes)
        destroys_luts = command.destroys_luts(self.npu)
        if self.kernels and command.blockdep and all(kind is not Kind.BLOCK for kind, _ in findings):
            yield from self.check_blockdep(command, reads, destroys_luts)
        luts = [self.ledger.memory_map.luts] if destroys_luts else []
        for member in command.members:
            read = [box for each in reads if each.member is member for box in each.boxes]
            own = _InFlight(member, read, writes + luts if member is command.members[-1] else [])
            yield from self.check_waits(own, islice(reversed(self.dmas), member.dmas_left), "DMA")
        self.kernels.append(_InFlight(command, [box for read in reads for box in read.boxes], writes + luts))
        partial = writes and ofm.bricked and ofm.shape.depth % BRICK_CHANNELS
        for box in writes + luts:
            box.of(self.ledger.written)[...] = True
        for box in writes + luts if partial else luts:
            box.of(self.ledger.defined)[...] = False
        for box in map_bytes(ofm, base) if partial else writes:
            box.of(self.ledger.defined)[...] = True

    def check_accumulators(self, command: KernelCommand) -> Iterator[Finding]:
        kept, self.kept = self.kept, command.accumulators if command.ofm.region == NOWHERE else None
        if command.resumes and kept != command.accumulators:
            yield Kind.LIMIT, "it adds to accumulators that the kernel before did not leave in that shape"

    def reads(self, member: KernelCommand) -> Iterator[_Access]:
        for name, source in (("IFM", member.ifm), ("IFM2", member.ifm2)):
            if source and source.in_memory:
                yield _Access(name, source.region, map_bytes(source, self.base(source.region)), source, member)
        for name, ranges in (("weights", member.weights), ("scales", member.scales)):
            for region, address, size_bytes in ranges:
                start = self.base(region) + address
                yield _Access(name, region, [ByteBox(start, start + size_bytes)] if size_bytes else [], None, member)
        if member.lut_slot is not None:
            start = self.ledger.memory_map.luts.start + member.lut_slot * LUT_SLOT_BYTES
            yield _Access("table", LUT_REGION, [ByteBox(start, start + member.lut_bytes)], None, member)

    def dma(self, command: DmaCommand) -> Iterator[Finding]:
        ends = command.maps
        names = "DMA source", *["indices"] * (len(ends) - 2), "DMA destination"
        *sources, destination = (
            _Access(name, end.region, map_bytes(end, self.base(end.region)))
            for name, end in zip(names, ends, strict=True)
        )
        findings = [*self.family.check_dma(command, self.npu), *self.check_ranges(sources, [destination])]
        yield from findings
        if any(kind.prevents_running for kind, _ in findings):
            return
        reads, writes = [box for source in sources for box in source.boxes], destination.boxes
        size_bytes = math.prod(ends[-1].shape)
        if size_bytes > _extent(writes) or self.ledger.canvas.count(writes) != size_bytes:
            yield Kind.LIMIT, "a DMA writes some bytes twice"
            return
        if self.meet(reads, writes) and (reads != writes or command.source[2:] != command.destination[2:]):
            yield Kind.OVERLAP, "a DMA's source and destination overlap"
        flight = _InFlight(command, reads, writes)
        yield from self.check_waits(flight, self.kernels, "kernel")
        yield from self.check_waits(flight, islice(reversed(self.dmas), self.npu.dmas_in_flight - 1), "DMA")
        self.dmas.append(flight)
        if destination.region == LUT_REGION and self.npu.shares_lut_memory and self.kernels:
            yield Kind.MISSING_WAIT, "on 16 banks a table may load only once every kernel has finished"
        known, copy = (dma_view(self.ledger.defined, end, self.base(end.region)) for end in (ends[0], ends[-1]))
        if command.indices:
            yield from self.check_defined(sources)
            copy |= not command.indices.scatters  # which rows a scatter fills is not known
        else:  # lengths are often rounded up, so copying undefined bytes is a fault only once a kernel reads them
            copy[...] = known
        writes[0].of(self.ledger.written)[...] = True

    def check_ranges(self, reads: list[_Access], writes: list[_Access]) -> Iterator[Finding]:
        for what, number, boxes, feature_map, _ in (*reads, *writes):
            if number not in self.regions:
                yield Kind.OUT_OF_RANGE, f"the {what} is in region {number}, which does not exist"
                continue
            base, end, _, first = self.regions[number]
            for box in boxes:
                if box.start < base + first or box.end > base + end:
                    where = f"bytes {box.start - base} to {box.end - base} of region {number}"
                    yield Kind.OUT_OF_RANGE, f"the {what} takes {where}, which has {first} to {end}"
            if feature_map and math.prod(feature_map.shape) > _MOST_REPEATS * _extent(boxes):
                yield Kind.LIMIT, f"the strides of the {what} repeat its bytes over {_MOST_REPEATS} times"
        for write in writes:
            if write.region in self.regions and not self.regions[write.region].writable:
                yield Kind.CONSTANT_WRITE, f"the {write.name} is in region {write.region}"

    def check_defined(self, reads: list[_Access]) -> Iterator[Finding]:
        for name, region, boxes, *_ in reads:
            if region == 0 or all(box.of(self.ledger.defined).all() for box in boxes):
                continue
            start = boxes[0].start - self.base(region)
            if name == "table":
                slot = (start - self.npu.lut_address) // LUT_SLOT_BYTES
                yield Kind.ABSENT_LUT, f"the table in slot {slot} was never loaded whole, or has been destroyed"
            else:
                yield Kind.UNDEFINED_READ, f"in the {name}, which starts at byte {start} of region {region}"

    def check_overlaps(self, last: KernelCommand, reads: list[_Access], writes: ByteBoxes) -> Iterator[Finding]:
        ofm = last.ofm
        height, width, depth = ofm.shape
        stored = height * width * (depth + -depth % BRICK_CHANNELS * ofm.bricked) * ofm.element_bytes
        if stored > _extent(writes) or self.ledger.canvas.count(writes) != stored:
            yield Kind.LIMIT, "the OFM's strides or tiles make it overlap itself"
            return
        for name, _, boxes, source, member in reads:
            if source and self.repeats_bytes(source, boxes):
                yield Kind.UNKNOWN_BEHAVIOUR, f"the {name}'s strides make its elements overlap"
            if self.meet(boxes, writes) and not (source and member and self.in_place(member, source, last)):
                yield Kind.OVERLAP, f"the OFM overlaps the {name} other than exactly in place"

    def repeats_bytes(self, source: FeatureMap, boxes: ByteBoxes) -> bool:
        """Within one tile. Vela repeats a map's edge by pointing another tile at it."""
        if source.shape.height > source.height0 or source.shape.width > source.width0:
            source = source._replace(shape=Hwc(*map(min, source.shape, (source.height0, source.width0, 1 << 16))))
            boxes = map_bytes(source, self.base(source.region))
        return self.ledger.canvas.count(boxes) < math.prod(source.shape) * source.element_bytes

    def in_place(self, command: KernelCommand, source: FeatureMap, last: KernelCommand) -> bool:
        """Whether each output replaces the one input that it is made from."""
        ofm, window = last.ofm, command.window
        mixes = command.operation.mixes_channels and source.shape.depth > 1
        if mixes or command.is_padded or window.height * window.width * window.zoom > 1 or last.is_rearranged:
            return False
        if (source.shape, source.element_bytes) != (ofm.shape, ofm.element_bytes):
            return False
        if source._replace(signed=ofm.signed, zero_point=ofm.zero_point) == ofm:
            return True
        read, written = (element_addresses(side, self.base(side.region)) for side in (source, ofm))
        return np.array_equal(read, written)

    def check_blockdep(self, command: KernelCommand, reads: list[_Access], destroys_luts: bool) -> Iterator[Finding]:
        previous, _, written = self.kernels[-1]
        assert isinstance(previous, KernelCommand)
        if destroys_luts and previous.lut_slot is not None:
            yield Kind.BLOCKDEP, f"it is {command.blockdep}, but must be 0 to spare the table of the kernel before"
        for name, region, boxes, source, member in reads:
            if not self.meet(boxes, written):
                continue
            safe = 0
            if source and member:
                last = previous.members[-1]
                bases = self.base(last.ofm.region), self.base(region)
                safe = blockdep.highest_safe(last, bases[0], member, source, bases[1], self.ledger.canvas)
            if safe < command.blockdep:
                yield Kind.BLOCKDEP, f"it is {command.blockdep}, but the {name} allows at most {safe}"

    def check_waits(self, flight: _InFlight, queue: Iterable[_InFlight], name: str) -> Iterator[Finding]:
        for other, reads, writes in queue:
            if self.meet(flight.reads, writes):
                yield Kind.MISSING_WAIT, f"it reads what the {name} at word {other.position} may still be writing"
            elif self.meet(flight.writes, reads) or self.meet(flight.writes, writes):
                yield Kind.MISSING_WAIT, f"it overwrites what the {name} at word {other.position} may still be using"
