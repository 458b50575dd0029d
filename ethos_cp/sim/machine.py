"""Runs a compiled model over real bytes.

Commands run one after another. That is what the hardware computes only if the model has no hazard.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ethos_cp.errors import InputError
from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.image import Image, NpuCall, Subgraph
from ethos_cp.ir.runtime import initial_state
from ethos_cp.sim.boxes import ByteBox
from ethos_cp.sim.commands import DmaCommand, KernelCommand
from ethos_cp.sim.device import Device
from ethos_cp.sim.family import AnyFamily
from ethos_cp.sim.memory_map import MemoryMap
from ethos_cp.sim.moments import called, moments

# Takes a CPU operator and the values of its computed inputs; gives its outputs, and any variable that it changed.
RunOnCpu = Callable[[Op, Mapping[Tensor, Any]], Mapping[Tensor, Any]]

MOST_ROUNDS = 10_000  # of a loop

_thread_pools = cache(ThreadpoolController)


class Machine:
    """Keeps variables from one inference to the next. Every byte that nothing vouches for holds junk."""

    def __init__(self, family: AnyFamily, image: Image, run_on_cpu: RunOnCpu, strict: bool = False) -> None:
        self._memory_map = memory_map = MemoryMap(image, strict)
        self._family, self._run_on_cpu = family, run_on_cpu
        self._random = np.random.default_rng(0)
        self._memory = np.zeros(memory_map.size_bytes, np.uint8)
        self._device = Device(self._memory, self._random)
        self._unplaced: dict[Tensor, Any] = {}
        for place, data in memory_map.constants:
            place.of(self._memory)[:] = data
        for tensor in memory_map.variables:
            self._store(tensor, initial_state(tensor))

    def run(self, inputs: Sequence[Array], entry: int = 0) -> tuple[Array, ...]:
        """One inference, of the subgraph with that number."""
        return self._invoke(self._memory_map.image.subgraphs[entry], inputs, ())

    def _invoke(self, subgraph: Subgraph, inputs: Sequence[Array], held: Sequence[Tensor]) -> tuple[Array, ...]:
        """`held` are the tensors that its callers still need."""
        self._store_all(subgraph.inputs, inputs)
        given, wanted = (*held, *subgraph.inputs), (*held, *subgraph.outputs)
        for moment in moments(self._memory_map, subgraph.steps, given, wanted):
            step = moment.step
            if isinstance(step, NpuCall):
                self._forget(moment.lost, moment.before)
                # On a busy machine, BLAS threads that wait for each other make small products several times slower.
                with _thread_pools().limit(limits=1, user_api="blas"):
                    self._call(step)
            elif inner := called(self._memory_map, step):
                run = self._loop if step.kind == "WHILE" else self._branch
                run(step, *inner, [tensor for tensor in moment.after if tensor not in step.outputs])
            else:
                values = {tensor: self._load(tensor) for tensor in step.operands if tensor.data is None}
                for tensor, value in self._run_on_cpu(step, values).items():
                    self._store(tensor, value)
        return self._load_all(subgraph.outputs)

    def _branch(self, op: Op, then: Subgraph, otherwise: Subgraph, held: Sequence[Tensor]) -> None:
        flag, *inputs = self._load_all(op.operands)
        self._store_all(op.outputs, self._invoke(then if flag.all() else otherwise, inputs, held))

    def _loop(self, op: Op, condition: Subgraph, body: Subgraph, held: Sequence[Tensor]) -> None:
        """The operator's outputs hold the values from one round to the next."""
        self._store_all(op.outputs, self._load_all(op.operands))
        for _ in range(MOST_ROUNDS):
            if not self._invoke(condition, self._load_all(op.outputs), (*held, *op.outputs))[0].all():
                return
            self._store_all(op.outputs, self._invoke(body, self._load_all(op.outputs), held))
        raise InputError(f"WHILE '{op.name}' still runs after {MOST_ROUNDS} iterations")

    def _load_all(self, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        return tuple(map(self._load, tensors))

    def _store_all(self, tensors: Sequence[Tensor], values: Sequence[Any]) -> None:
        for tensor, value in zip(tensors, values, strict=True):
            self._store(tensor, value)

    def _load(self, tensor: Tensor) -> Any:
        if tensor.data is not None:
            return tensor.data
        if place := self._memory_map.places.get(tensor):
            return place.of(self._memory).copy().view(tensor.dtype).reshape(tensor.shape)
        if tensor not in self._unplaced:
            raise InputError(f"nothing in the compiled model writes tensor '{tensor.name}'. Compile it again")
        return self._unplaced[tensor]

    def _store(self, tensor: Tensor, value: Any) -> None:
        place = self._memory_map.places.get(tensor)
        if place is None:
            self._unplaced[tensor] = value
        elif value.nbytes == tensor.size_bytes:
            place.of(self._memory)[:] = np.frombuffer(value.tobytes(), np.uint8)
        else:
            raise InputError(
                f"tensor '{tensor.name}' needs {value.nbytes} bytes, but the memory plan gives it {tensor.size_bytes}. "
                "Give it a fixed shape"
            )

    def _spoil(self, place: ByteBox) -> None:
        place.of(self._memory)[:] = np.frombuffer(self._random.bytes(place.end - place.start), np.uint8)

    def _forget(self, lost: Sequence[ByteBox], live: Sequence[Tensor]) -> None:
        kept = [(place, place.of(self._memory).copy()) for place in map(self._memory_map.places.get, live) if place]
        for place in lost:
            self._spoil(place)
        for place, data in kept:
            place.of(self._memory)[:] = data

    def _call(self, call: NpuCall) -> None:
        stream, device = self._family.decode(call.payload), self._device
        device.regions, device.accumulators = self._memory_map.regions(call, stream.npu), None
        for command in stream.commands:
            if isinstance(command, KernelCommand):
                self._family.run(command, stream.npu, device)
                if command.destroys_luts(stream.npu):
                    self._spoil(self._memory_map.luts)
            elif isinstance(command, DmaCommand):
                device.transfer(command)
