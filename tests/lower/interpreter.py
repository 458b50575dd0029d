"""Runs a program without a plan, so that a fault in lowering shows apart from any in the later stages."""

from types import SimpleNamespace

import numpy as np

from devkit.lowering import lowered
from ethos_cp.formats.tflite import read
from ethos_cp.formats.tflite.reference.cpu import Cpu
from ethos_cp.hw.npu import Hwc
from ethos_cp.ir.program import BuiltIn, CpuOp, Operation
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.ranges import out_of_range
from ethos_cp.npu.u55.capabilities import LIMITS
from ethos_cp.sim.u55.kernels import Operands, compute
from ethos_cp.verify.reference import run_reference


def lower_and_check(model, cpu_ops=(), **options):
    """The model's program, once it has given the reference's outputs. `cpu_ops` is as in `compile_and_verify`."""
    source = read(model)
    program = lowered(source.graph, **options)
    if cpu_ops is not None:
        assert [step.op.kind for step in program.cpu_ops] == list(cpu_ops), [s.reason for s in program.cpu_ops]
    assert len(set(program.ports.values())) == len(program.ports)
    reference = run_reference(model, runs=2)
    for inputs, outputs in zip(reference.inputs, reference.outputs, strict=True):
        for found, expected in zip(run(program, Cpu(source, reference.uses_micro), inputs), outputs, strict=True):
            np.testing.assert_array_equal(found.reshape(-1), expected.reshape(-1), str(source.graph))
    return program


def run(program, cpu, inputs):
    values = dict(zip(program.inputs, inputs, strict=True))
    for step in program.steps:
        if isinstance(step, CpuOp):
            values |= cpu.run_op(step.op, {tensor: values.get(tensor, tensor.data) for tensor in step.op.operands})
            continue
        memory = _Memory({program.ports[tensor]: values[tensor].tobytes() for tensor in step.inputs})
        for kernel in step.kernels:
            assert out_of_range(kernel, LIMITS) is None
            memory.write(kernel.ofm, _compute(kernel, memory))
        values |= {
            tensor: memory.whole(program.ports[tensor]).view(tensor.dtype).reshape(tensor.shape)
            for tensor in step.outputs
        }
    return [values.get(tensor, tensor.data) for tensor in program.outputs]


class _Memory:
    """Holds the program to its promises: in bounds, written once, and only then read."""

    def __init__(self, given):
        self._given = given
        self._bytes = {}

    def _cells(self, buffer):
        if buffer not in self._bytes:
            data = self._given.get(buffer, buffer.data)
            self._bytes[buffer] = np.full(buffer.size_bytes, -1) if data is None else np.array(list(data))
        return self._bytes[buffer]

    def _addresses(self, view):
        size = view.element_bytes
        y, x, c = np.ogrid[: view.height, : view.width, : view.depth * size]
        assert not any(value % view.element_bytes for value in (view.offset, view.stride_y, view.stride_x))
        addresses = view.offset + y * view.stride_y + x * view.stride_x + c // size * view.stride_c + c % size
        assert addresses.min() >= 0
        return addresses

    def read(self, view):
        assert min(view.stride_y, view.stride_x) > 0
        cells = self._cells(view.buffer)[self._addresses(view)]
        assert cells.min() >= 0, f"{view.buffer.name} is read before it is written"
        return np.ascontiguousarray(cells, np.uint8).view(view.dtype).astype(np.int64)

    def write(self, view, values):
        cells, addresses = self._cells(view.buffer), self._addresses(view)
        assert cells[addresses].max() < 0, f"{view.buffer.name} is written twice"
        cells[addresses] = np.ascontiguousarray(np.broadcast_to(values, view.shape), view.dtype).view(np.uint8)

    def whole(self, buffer):
        assert self._cells(buffer).min() >= 0, f"{buffer.name} is left unwritten"
        return self._cells(buffer).astype(np.uint8)


def _compute(kernel, memory):
    window, ifm, ofm, weights = kernel.window, kernel.ifm, kernel.ofm, kernel.weights
    rows = (ofm.height - 1) * window.stride_y + window.span_y - window.pad_top
    columns = (ofm.width - 1) * window.stride_x + window.span_x - window.pad_left
    command = SimpleNamespace(**vars(kernel))
    command.ofm = SimpleNamespace(**vars(ofm), shape=Hwc(*ofm.shape), element_bytes=ofm.element_bytes)
    command.pad_bottom = max(rows - ifm.height * window.zoom, 0)
    command.pad_right = max(columns - ifm.width * window.zoom, 0)
    command.is_padded = any((window.pad_top, window.pad_left, command.pad_bottom, command.pad_right))
    command.shape, command.clamp_type = command.ofm.shape, kernel.clip_type or ofm.dtype
    if kernel.operation is Operation.AVERAGE_POOL and command.is_padded:
        command.scale = None
    command.clamp = kernel.clamp or type_range(kernel.clip_type or ofm.dtype)
    command.built_in = kernel.activation if isinstance(kernel.activation, BuiltIn) else None
    operands = Operands(
        memory.read(ifm),
        kernel.ifm2 and memory.read(kernel.ifm2),
        weights and weights.values,
        weights and (weights.biases, weights.multipliers, weights.shifts),
        kernel.lut and np.frombuffer(kernel.lut.data, np.uint8),
    )
    return compute(command, operands)
