"""Runs operators one at a time: the source's where no runtime takes it whole, and a compiled file's CPU operators."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.formats import sandbox
from ethos_cp.formats.sandbox import Refusal, Runtime
from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.reference import micro_kernels
from ethos_cp.formats.tflite.vocabulary import NPU_CUSTOM_CODE
from ethos_cp.formats.tflite.writer import write_graph
from ethos_cp.ir.graph import Array, Graph, Op, Quantisation, Tensor
from ethos_cp.ir.runtime import initial_state

Values = Mapping[Tensor, Any]
_Kernel = Callable[[Sequence[Array]], list[Array]]  # from the computed inputs to the outputs, then the variables

_MOST_ITERATIONS = 10_000
_MOST_ELEMENTS = 1 << 28


def require_runnable(model: TfliteFile) -> None:
    once = (graph for graph in model.subgraphs if graph not in model.running_subgraphs.values())
    if any(op.custom_code == NPU_CUSTOM_CODE for graph in once for op in graph.ops):
        raise InputError("an ethos-u operator under CALL_ONCE cannot be simulated: compile with ethos-cp")
    used = (t for graph in model.subgraphs for op in graph.ops for t in (*op.operands, *op.outputs))
    for tensor in (*model.graph.inputs, *model.graph.outputs, *used):
        if tensor.size > _MOST_ELEMENTS:
            raise InputError(f"tensor '{tensor.name}' is too large to run: use a smaller input")
        if tensor.is_variable and tensor.size_bytes is None:
            raise InputError(f"variable '{tensor.name}' is {tensor.dtype}, which has no fixed size: export it again")


class Cpu:
    """Holds one model's state between inferences."""

    def __init__(self, source: TfliteFile, use_micro: bool) -> None:
        self._subgraphs = source.subgraphs
        self._use_micro = use_micro
        self._kernels: dict[tuple[Op, tuple[tuple[int, ...], ...]], _Kernel] = {}
        self._variables: dict[Tensor, Array] = {}
        self._resources: dict[bytes, Array] = {}
        self._initialised: set[int] = set()
        self._active: set[int] = set()
        self.stand_ins: set[str] = set()  # custom operators that no runtime knows

    def run_subgraph(self, number: int, inputs: Sequence[Any]) -> list[Any]:
        graph = self._subgraphs[number]
        if number in self._active or len(inputs) != len(graph.inputs):
            raise InputError(f"subgraph {number} calls itself, or gets the wrong inputs: export the model again")
        self._active.add(number)
        values = dict(zip(graph.inputs, inputs, strict=True))
        for op in graph.ops:
            given = {tensor: self._value(tensor, values) for tensor in op.operands}
            for tensor, value in self.run_op(op, given).items():
                (self._variables if tensor.is_variable else values)[tensor] = value
        self._active.remove(number)
        return [self._value(tensor, values) for tensor in graph.outputs]

    def _value(self, tensor: Tensor, values: Values) -> Any:
        if tensor in values or tensor.data is not None:
            return values.get(tensor, tensor.data)
        if not tensor.is_variable:
            raise InputError(f"tensor '{tensor.name}' is read before anything writes it: export the model again")
        return self._variables.get(tensor, initial_state(tensor))

    def run_op(self, op: Op, values: Values) -> Values:
        """The operator's outputs, and the variable tensors among its inputs."""
        if native := _NATIVE.get(op.kind):
            try:
                results = native(self, op, [values.get(tensor, tensor.data) for tensor in op.operands])
                return dict(zip(op.outputs, results, strict=True))
            except (LookupError, ValueError):
                raise InputError(f"{op.kind} lacks an input, an output or an option: export the model again") from None
        computed = _computed(op)
        arrays = [values[tensor] for tensor in computed]
        key = op, tuple(array.shape for array in arrays)
        if key in self._kernels:
            results = self._run(op, self._kernels[key], arrays)
        else:
            self._kernels[key], results = self._choose_kernel(op, arrays)
        return dict(zip(_results(op), results, strict=True))

    def _run(self, op: Op, kernel: _Kernel, arrays: Sequence[Array]) -> list[Array]:
        try:
            return kernel(arrays)
        except Refusal as refusal:
            raise InputError(
                f"the reference kernels cannot run {op.custom_code or op.kind} '{op.name}' ({refusal}): "
                "check the model, or give inputs that suit it"
            ) from None

    def _choose_kernel(self, op: Op, arrays: Sequence[Array]) -> tuple[_Kernel, list[Array]]:
        """TensorFlow Lite Micro's arithmetic wherever it has any, and otherwise LiteRT's."""
        if not self._use_micro and (imitation := micro_kernels.imitation_of(op)):
            kernel = _imitated(op, imitation)
            return kernel, self._run(op, kernel, arrays)
        if self._use_micro and not micro_misruns(op):
            try:
                kernel = _alone(op, arrays, Runtime.MICRO)
                return kernel, kernel(arrays)
            except Refusal:
                pass
        kernel = _alone(_with_bias(op), arrays, Runtime.LITERT)
        if op.custom_code is not None:
            try:
                return kernel, kernel(arrays)
            except Refusal:
                self.stand_ins.add(op.custom_code)
                kernel = _stand_in(op)
        return kernel, self._run(op, kernel, arrays)

    def _handle(self, op: Op, _: Sequence[Any]) -> list[Any]:
        return [np.array(f"{op.options.get('container')}/{op.options.get('shared_name')}")]

    def _assign(self, _: Op, inputs: Sequence[Any]) -> list[Any]:
        self._resources[inputs[0].tobytes()] = inputs[1]
        return []

    def _read(self, op: Op, inputs: Sequence[Any]) -> list[Any]:
        return [self._resources.get(inputs[0].tobytes(), initial_state(op.outputs[0]))]

    def _call_once(self, op: Op, _: Sequence[Any]) -> list[Any]:
        if (number := op.options["init_subgraph_index"]) not in self._initialised:
            self._initialised.add(number)
            self.run_subgraph(number, [])
        return []

    def _if(self, op: Op, inputs: Sequence[Any]) -> list[Any]:
        branch = "then_subgraph_index" if inputs[0].all() else "else_subgraph_index"
        return self.run_subgraph(op.options[branch], inputs[1:])

    def _while(self, op: Op, inputs: Sequence[Any]) -> list[Any]:
        for _ in range(_MOST_ITERATIONS):
            if not self.run_subgraph(op.options["cond_subgraph_index"], inputs)[0].all():
                return list(inputs)
            inputs = self.run_subgraph(op.options["body_subgraph_index"], inputs)
        raise InputError(f"WHILE '{op.name}' still runs after {_MOST_ITERATIONS} iterations: give inputs that end it")


_NATIVE = {
    "VAR_HANDLE": Cpu._handle,
    "ASSIGN_VARIABLE": Cpu._assign,
    "READ_VARIABLE": Cpu._read,
    "CALL_ONCE": Cpu._call_once,
    "IF": Cpu._if,
    "WHILE": Cpu._while,
}


def micro_misruns(op: Op) -> bool:
    """Whether Micro would accept the operator, and then read or write memory that is not its own."""
    types = [tensor.dtype for tensor in op.operands]
    if op.kind == "CUSTOM":  # it cannot resize an output that has no declared shape
        return not all(tensor.shape for tensor in op.outputs)
    if op.kind == "SPACE_TO_BATCH_ND":  # it never sets the value to pad with
        return any(tensor.data is None or tensor.data.any() for tensor in op.operands[2:])
    if op.kind == "DEPTHWISE_CONV_2D" and not op.options.get("depth_multiplier"):  # LiteRT reads it from the shapes
        return True
    # It takes the bias for int64.
    return op.kind in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") and "int16" in types and types[-1] == "int32"


def _computed(op: Op) -> list[Tensor]:
    return [tensor for tensor in dict.fromkeys(op.operands) if tensor.data is None]


def _results(op: Op) -> list[Tensor]:
    return [*op.outputs, *(tensor for tensor in _computed(op) if tensor.is_variable)]


def _imitated(op: Op, imitation: micro_kernels.Imitation) -> _Kernel:
    def kernel(arrays: Sequence[Array]) -> list[Array]:
        values = {t: t.data for t in op.operands if t.data is not None} | dict(zip(_computed(op), arrays, strict=True))
        try:
            with np.errstate(divide="raise", invalid="raise"):
                results = imitation(op, {tensor: value.astype(np.int64) for tensor, value in values.items()})
            return [value.astype(t.dtype).reshape(t.shape) for t, value in zip(_results(op), results, strict=True)]
        except (ArithmeticError, LookupError, ValueError):
            raise Refusal("its shapes or scales do not agree") from None

    return kernel


def _with_bias(op: Op) -> Op:
    """LiteRT's convolution needs a bias. Micro treats a missing one as the widest that the input allows."""
    if op.kind != "CONV_2D" or len(op.operands) != 2:
        return op
    source, weights = op.operands
    dtype = {"int8": "int32", "uint8": "int32", "int16": "int64"}.get(source.dtype, "float32")
    quantisation = None
    if source.quantisation and weights.quantisation:
        scales = tuple(source.quantisation.scale * scale for scale in weights.quantisation.scales)
        quantisation = Quantisation(scales, (0,) * len(scales))
    bias = Tensor("bias", weights.shape[:1], dtype, quantisation, np.zeros(weights.shape[:1], dtype))
    return replace(op, inputs=(source, weights, bias))


def _alone(op: Op, arrays: Sequence[Array], runtime: Runtime) -> _Kernel:
    """The operator as a model of its own. Variables go in and come out, so that the model keeps no state."""
    shapes = {tensor: array.shape for tensor, array in zip(_computed(op), arrays, strict=True)}
    twins = {tensor: _twin(tensor, shapes.get(tensor, tensor.shape)) for tensor in op.operands}
    inputs = tuple(twins[tensor] for tensor in shapes)
    outputs = (*op.outputs, *(tensor for tensor in inputs if tensor.is_variable))
    model = write_graph(Graph((replace(op, inputs=tuple(t and twins[t] for t in op.inputs)),), inputs, outputs))
    tensors = (*twins.values(), *op.outputs)
    return lambda values: sandbox.infer(runtime, model, tensors, len(outputs), [values], stateless=True)[0]


def _twin(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Old converters name quantised dimension 3 on a bias, which LiteRT refuses."""
    quantisation = tensor.quantisation
    if quantisation and len(shape) == 1:
        quantisation = replace(quantisation, axis=0)
    return replace(tensor, shape=shape, quantisation=quantisation)


def _stand_in(op: Op) -> _Kernel:
    """Outputs that depend on every bit the operator is given, so two models agree only if they give it the same."""
    constants = [tensor.data for tensor in op.operands if tensor.data is not None]
    results = _results(op)
    if any(tensor.size_bytes is None for tensor in results):
        raise InputError(f"custom operator {op.custom_code} is unknown and has an output of no fixed size")

    def kernel(arrays: Sequence[Array]) -> list[Array]:
        given = repr((op.custom_code, sorted(op.options.items()))).encode()
        digest = hashlib.sha256(given + b"".join(array.tobytes() for array in (*constants, *arrays))).digest()
        random = np.random.default_rng(list(digest))
        return [np.asarray(random.integers(-128, 128, tensor.shape)).astype(tensor.dtype) for tensor in results]

    return kernel
