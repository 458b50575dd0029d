"""Puts every memory of an image into one range of addresses."""

from typing import NamedTuple

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import ALIGNMENT_BYTES, LUT_SLOT_BYTES, LUT_SLOTS, Npu
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.hw.target import INPUTS
from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.sim.boxes import ByteBox

MAX_REGIONS = 8
_MAX_BYTES = 1 << 30
_GAP_BYTES = 64  # after each memory, so that a partial brick at its end can be read whole


class MappedRegion(NamedTuple):
    """A stream may use addresses `first` to `end`. Address 0 is at `base` in the memory map."""

    base: int
    end: int
    writable: bool = True
    first: int = 0


def operands(step: NpuCall | Op) -> tuple[Tensor, ...]:
    return step.inputs if isinstance(step, NpuCall) else step.operands


class MemoryMap:
    """The arena comes first, then tensors that the runtime places, the cache, the lookup tables and the constants.

    Vela leaves values in the scratch tensor for a later call without declaring them. That works in TensorFlow Lite
    Micro, within one inference. A `strict` map keeps only declared tensors, as other runtimes do.
    """

    def __init__(self, image: Image, strict: bool) -> None:
        self.image, self.strict = image, strict
        self.size_bytes = 0
        self.arena = self._reserve(image.arena_bytes)
        self.places = {
            tensor: ByteBox(offset, offset + tensor.size_bytes)
            for tensor, offset in image.offsets.items()
            if tensor.size_bytes and tensor.data is None
        }
        self._separate: dict[tuple[NpuCall, int], ByteBox] = {}
        for call in image.calls:
            self._place_separately(call)
        self.constants: list[tuple[ByteBox, Array]] = []
        for call in image.calls:
            for tensor in (*call.inputs, *call.outputs):
                if tensor not in self.places and tensor.size_bytes:
                    self.places[tensor] = self._reserve(tensor.size_bytes)
                    if tensor.data is not None:
                        self.constants.append((self.places[tensor], tensor.data.reshape(-1).view(np.uint8)))
        self.cache = self._reserve(image.cache_bytes)
        self.luts = self._reserve(LUT_SLOTS * LUT_SLOT_BYTES)
        self._flash = {data: self._reserve(len(data)) for data in dict.fromkeys(call.constants for call in image.calls)}
        self.constants += [(place, np.frombuffer(data, np.uint8)) for data, place in self._flash.items()]
        if self.size_bytes > _MAX_BYTES or any(place.start < 0 for place in self.places.values()):
            raise InputError(
                "the compiled model's memory plan has a negative offset or exceeds 1 GiB. Compile it again"
            )
        used = [tensor for step in image.all_steps for tensor in operands(step)]
        used += [tensor for subgraph in image.subgraphs.values() for tensor in subgraph.outputs]
        self.variables = tuple(tensor for tensor in dict.fromkeys(used) if tensor.is_variable)

    def _reserve(self, size_bytes: int) -> ByteBox:
        place = ByteBox(self.size_bytes, self.size_bytes + size_bytes)
        self.size_bytes = place.end + -place.end % ALIGNMENT_BYTES + _GAP_BYTES
        return place

    def _place_separately(self, call: NpuCall) -> None:
        for region in {region for region, _ in call.separate.values()}:
            ends = {t: (at, at + (t.size_bytes or 0)) for t, (number, at) in call.separate.items() if number == region}
            whole = self._separate[call, region] = self._reserve(max(end for _, end in ends.values()))
            self.places |= {t: ByteBox(whole.start + start, whole.start + end) for t, (start, end) in ends.items()}

    def regions(self, call: NpuCall, npu: Npu) -> dict[int, MappedRegion]:
        """Region n is the operator's input n + 1, continuing through its outputs.

        Of the NPU's own memory, a stream may name only the tables.
        """
        scratch = MappedRegion(call.scratch_offset, call.scratch_bytes)
        tables = npu.lut_address, npu.lut_address + LUT_SLOTS * LUT_SLOT_BYTES
        regions = {
            LUT_REGION: MappedRegion(self.luts.start - tables[0], tables[1], first=tables[0]),
            0: MappedRegion(self._flash[call.constants].start, len(call.constants), writable=False),
            1: scratch,
            2: scratch if call.cache_bytes is None else MappedRegion(self.cache.start, call.cache_bytes),
        }
        if call.separate:
            own = {number: place for (owner, number), place in self._separate.items() if owner is call}
            return regions | {n: MappedRegion(p.start, p.end - p.start, n != INPUTS) for n, p in own.items()}
        for number, tensor in zip(range(3, MAX_REGIONS), (*call.inputs, *call.outputs), strict=False):
            if place := self.places.get(tensor):
                regions[number] = MappedRegion(place.start, place.end - place.start, tensor.data is None)
        return regions

    def initial_tensors(self, entry: int) -> tuple[Tensor, ...]:
        """Those that hold a value when an inference starts."""
        return tuple(dict.fromkeys((*self.image.subgraphs[entry].inputs, *self.variables)))


def memory_region(region: int) -> int:
    """Regions above 2 are the operator's own inputs and outputs, which lie in the arena."""
    return region if region <= 2 else 1
