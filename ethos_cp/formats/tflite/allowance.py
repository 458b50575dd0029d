"""What TensorFlow Lite Micro takes of its arena beside the offline plan.

The sizes are those of its records in a 32-bit build. With 64-bit pointers none is more than twice as large.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

from ethos_cp.formats.format import Allowance
from ethos_cp.formats.tflite.kernel_memory import KernelMemory, optimised_memory, record_bytes, reference_memory
from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.vocabulary import NPU_CUSTOM_CODE
from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.image import Image
from ethos_cp.ir.runtime import resource_variables

_ALLOCATOR_BYTES = 124
_SUBGRAPH_BYTES = 8
_TENSOR_BYTES = 12
_OPERATOR_BYTES = 32
_REQUEST_BYTES = 4  # for a buffer of working memory
_FULL_TENSOR_BYTES = 56  # with its quantisation, but for the zero points
_VARIABLE_BYTES = 20
_WIDER_RECORD_BYTES = 48  # that a kernel's record grows by on a 64-bit host

# Only while the model loads.
_PENDING_REQUEST_BYTES = 12
_SPARE_REQUESTS = 12
_LIFETIME_BYTES = 24
_PLANNED_BYTES = 40
_LOOKS = 2  # at each tensor, by a kernel that prepares; none is freed before the kernel is done


def allowance_of(file: TfliteFile, image: Image, pointer_bytes: int, optimised_kernels: bool) -> Allowance:
    ops, scale = file.all_ops, pointer_bytes // 4
    tensors = list(chain.from_iterable(file.tensor_lists))
    kernels = [reference_memory(op, pointer_bytes) for op in ops]
    if optimised_kernels:
        pairs = zip(kernels, map(optimised_memory, ops), strict=True)
        kernels = [KernelMemory([*a.lasting, *b.lasting], [*a.working, *b.working]) for a, b in pairs]
    requests = sum(len(kernel.working) for kernel in kernels)
    # A resource's handle lies in its kernel's record.
    computed = [tensor for tensor in tensors if tensor.data is None and tensor.size_bytes]
    regions = {tensor for op in ops if op.custom_code == NPU_CUSTOM_CODE for tensor in op.operands[2:4]}
    unplanned = [tensor for tensor in computed if tensor not in image.offsets and tensor not in regions]

    records_bytes = _ALLOCATOR_BYTES + _SUBGRAPH_BYTES * len(file.subgraphs) + _TENSOR_BYTES * len(tensors)
    records_bytes += _OPERATOR_BYTES * len(ops) + _REQUEST_BYTES * requests
    variables = resource_variables(ops)
    lasting_bytes = _total(
        [
            scale * records_bytes,
            *(record_bytes(op) + _WIDER_RECORD_BYTES * (scale - 1) for op in ops),
            *(size_bytes for kernel in kernels for size_bytes in kernel.lasting),
            *(tensor.size_bytes or 0 for tensor in unplanned if tensor.is_variable),
            *([ALIGNMENT_BYTES, scale * _VARIABLE_BYTES * len(variables), *variables.values()] if variables else []),
            ALIGNMENT_BYTES,  # for padding between records
        ]
    )
    edges = file.graph.inputs, file.graph.outputs
    edge_bytes = _total(scale * (4 * len(side) + _full_bytes(side) + ALIGNMENT_BYTES) for side in edges)
    # These may fit into gaps of the plan, but that depends on the plan.
    placed_bytes = _total(tensor.size_bytes or 0 for tensor in unplanned if not tensor.is_variable)
    placed_bytes += max((_total(kernel.working) for kernel in kernels), default=0)

    preparing_bytes = max((_LOOKS * scale * _full_bytes(_looked_at(op)) for op in ops), default=0)
    planning_bytes = scale * (4 * len(file.subgraphs) + _LIFETIME_BYTES * (len(tensors) + requests))
    planning_bytes += _PLANNED_BYTES * (len(computed) + requests) + ALIGNMENT_BYTES
    pending_bytes = scale * _PENDING_REQUEST_BYTES * (requests + _SPARE_REQUESTS)
    setup_bytes = _total([lasting_bytes, pending_bytes + max(preparing_bytes, planning_bytes)])
    return Allowance(lasting_bytes + edge_bytes + placed_bytes, setup_bytes)


def _total(sizes: Iterable[int]) -> int:
    return sum(round_up(size_bytes, ALIGNMENT_BYTES) for size_bytes in sizes)


def _looked_at(op: Op) -> Sequence[Tensor]:
    return op.operands[:1] if op.custom_code == NPU_CUSTOM_CODE else (*op.operands, *op.outputs, *op.intermediates)


def _full_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(_FULL_TENSOR_BYTES + 4 * len(t.quantisation.scales if t.quantisation else ()) for t in tensors)
