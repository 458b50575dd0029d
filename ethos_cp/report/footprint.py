"""The memory that a compiled file needs, read from the file itself."""

from dataclasses import dataclass

from ethos_cp.formats.format import CompiledFile
from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.hw.target import Target
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Op, Tensor

MEMORY_LABELS = {"Sram": "SRAM", "Dram": "DRAM", "OnChipFlash": "On-chip Flash", "OffChipFlash": "Off-chip Flash"}
MEMORY_STEMS = {"Sram": "sram", "Dram": "dram", "OnChipFlash": "on_chip_flash", "OffChipFlash": "off_chip_flash"}

# What TensorFlow Lite Micro adds to the plan. These are rounded up from a 64-bit build; a 32-bit one needs less.
_INTERPRETER_BYTES = 2048
_TENSOR_BYTES = 128
_OPERATOR_BYTES = 256
_CHANNEL_BYTES = 8  # a CPU convolution keeps a multiplier and a shift for each
_TABLE_BYTES = 2304  # an int16 table function builds up to two tables

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_TABLE_FUNCTIONS = ("ELU", "EXP", "LOG", "RSQRT", "SOFTMAX")
_ACCUMULATING = ("MEAN", "SUM", "TRANSPOSE_CONV")
_COPYING = ("BATCH_MATMUL", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "CUSTOM")


@dataclass(frozen=True)
class Footprint:
    target: Target
    file_bytes: int  # the whole file, which stays with the constants
    arena_bytes: int  # as planned offline
    cache_bytes: int
    allowance_bytes: int  # an estimate of what the runtime adds to the arena

    @staticmethod
    def of(compiled: CompiledFile, target: Target) -> "Footprint":
        image = compiled.image
        return Footprint(target, compiled.size_bytes, image.arena_bytes, image.cache_bytes, _allowance_bytes(compiled))

    @property
    def by_memory(self) -> dict[str, int]:
        """Bytes in each kind of memory. In Sram_Only mode the file counts as SRAM."""
        used = dict.fromkeys(MEMORY_LABELS, 0)
        sizes = self.file_bytes, self.arena_bytes, self.cache_bytes
        for memory, size_bytes in zip(self.target.regions, sizes, strict=True):
            used[memory.kind] += size_bytes
        return used

    @property
    def sizes(self) -> dict[str, int]:
        names = "file_bytes", "arena_bytes", "cache_bytes", "tensor_arena_bytes"
        return {name: getattr(self, name) for name in names}

    @property
    def tensor_arena_bytes(self) -> int:
        """What to give the interpreter. It reserves room for the cache's tensor, though the driver never uses that."""
        return _aligned(max(self.arena_bytes, self.cache_bytes) + self.allowance_bytes)


def _aligned(size_bytes: int) -> int:
    return round_up(size_bytes, ALIGNMENT_BYTES)


def _bytes_of(tensor: Tensor) -> int:
    return _aligned(tensor.size_bytes or 0)


def _allowance_bytes(compiled: CompiledFile) -> int:
    image = compiled.image
    ops = [*(step for step in image.steps if isinstance(step, Op)), *compiled.all_ops[len(image.steps) :]]
    tensors = {tensor for op in ops for tensor in (*op.operands, *op.outputs, *op.intermediates)} | {*image.inputs}
    unplanned = [tensor for tensor in tensors if tensor.data is None and tensor not in image.offsets]
    references = sum(len(op.inputs) + len(op.outputs) for op in compiled.all_ops)
    return _aligned(
        _INTERPRETER_BYTES
        + _TENSOR_BYTES * references
        + _OPERATOR_BYTES * len(compiled.all_ops)
        + sum(map(_bytes_of, unplanned))
        + sum(map(_persistent_bytes, ops))
        + max(map(_scratch_bytes, ops), default=0)
    )


def _persistent_bytes(op: Op) -> int:
    if op.kind in _CONVOLUTIONS:
        return sum(_CHANNEL_BYTES * extent for tensor in op.outputs for extent in tensor.shape[-1:])
    if op.kind == "ASSIGN_VARIABLE":
        return sum(map(_bytes_of, op.operands))
    return _TABLE_BYTES if op.kind in _TABLE_FUNCTIONS and any(t.dtype == "int16" for t in op.operands) else 0


def _scratch_bytes(op: Op) -> int:
    """Working memory of a CPU kernel: 32-bit sums (64-bit for int16), or converted copies of its inputs."""
    if op.kind in _ACCUMULATING:
        return 4 * sum(map(_bytes_of, op.outputs))
    if op.kind in _COPYING:
        return 4 * sum(_bytes_of(tensor) for tensor in op.operands if tensor.data is None)
    return 0
