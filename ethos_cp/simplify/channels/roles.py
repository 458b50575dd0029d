"""What each operator does with the last axis of its tensors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.operators import Weighted
from ethos_cp.simplify.evaluate import keeps_meaning
from ethos_cp.simplify.parts import (
    ELEMENTWISE,
    POOLS,
    REDUCTIONS,
    RESHAPES,
    RESIZES,
    broadcasts_to_output,
    has_values,
    kinds,
    reduced_axes,
    values,
)

_NARROW = ("int8", "uint8", "int16")
_WEIGHTED = kinds("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED")
KINDS = ELEMENTWISE | POOLS | REDUCTIONS | RESHAPES | RESIZES | _WEIGHTED | kinds("CONCATENATION GATHER PAD")


@dataclass(frozen=True, eq=False)
class Role:
    op: Op

    @property
    def output(self) -> Tensor:
        return self.op.outputs[0]

    @property
    def maps(self) -> tuple[Tensor, ...]:
        """The inputs whose channels it can take in another order, or fewer of."""
        return self.op.operands[:1]


@dataclass(frozen=True, eq=False)
class Mixer(Role):
    """A convolution or fully connected layer: its weights can follow any channels in, and give any out."""

    @cached_property
    def weights(self) -> Array:
        return centred_weights(self.op).reshape(self.output.shape[-1], -1, self.op.operands[0].shape[-1])


@dataclass(frozen=True, eq=False)
class Channelwise(Role):
    """Output channel c depends only on channel c of its maps and constants."""

    positions: tuple[int, ...] = (0,)  # of the operands that have a value for each channel

    @property
    def maps(self) -> tuple[Tensor, ...]:
        return tuple(tensor for at in self.positions if (tensor := self.op.operands[at]).data is None)


@dataclass(frozen=True, eq=False)
class Router(Role):
    """A concatenation or gather of channels."""

    @property
    def maps(self) -> tuple[Tensor, ...]:
        return self.op.operands[:1] if self.gathers else self.op.operands

    @property
    def gathers(self) -> bool:
        return self.op.kind == "GATHER"

    @cached_property
    def routes(self) -> list[tuple[Tensor, Array, Array]]:
        """For each input: it, some of its channels, and the output channels that they become."""
        outputs = np.arange(self.output.shape[-1])
        if self.gathers:
            return [(self.maps[0], values(self.op.operands[1]), outputs)]
        parts = np.split(outputs, np.cumsum([tensor.shape[-1] for tensor in self.maps[:-1]], dtype=int))
        return [(tensor, np.arange(len(part)), part) for tensor, part in zip(self.maps, parts, strict=True)]

    def routed(self, by_input: dict[Tensor, Array]) -> Array:
        """Carries something that is known for each input channel, on its last axis, to the output."""
        return np.concatenate([by_input[tensor][..., channels] for tensor, channels, _ in self.routes], axis=-1)


def layer_of(op: Op) -> Weighted:
    assert isinstance(op.typed, Weighted)
    return op.typed


def centred_weights(op: Op) -> Array:
    return layer_of(op).centred(values(op.operands[1]))


def bias_of(op: Op) -> Tensor | None:
    return op.inputs[2] if len(op.inputs) > 2 else None


def role_of(op: Op) -> Role | None:
    """For an operator of these KINDS that the NPU runs; None if it needs its tensors exactly as they are."""
    if op.touches_state or len(op.outputs) != 1 or not all(map(_has_channels, (op.operands[0], *op.outputs))):
        return None
    source, output, arguments = op.operands[0], op.outputs[0], op.operands[1:]
    depth = output.shape[-1]
    if op.kind in ELEMENTWISE:
        if not all(tensor.dtype in _NARROW for tensor in op.operands):
            return None
        positions = tuple(at for at, tensor in enumerate(op.operands) if tensor.shape[-1:] == (depth,))
        return Channelwise(op, positions) if broadcasts_to_output(op) else None
    if op.kind == "CONCATENATION":
        if not all(map(_has_channels, op.operands)) or not keeps_meaning(op):
            return None
        return Router(op) if _on_last_axis(op) else Channelwise(op, tuple(range(len(op.operands))))
    if not all(map(has_values, arguments)) or source.data is not None:
        return None
    if op.kind == "GATHER":
        is_list = arguments[0].shape == (depth,) and arguments[0].dtype in ("int16", "int32", "int64")
        is_plain = is_list and source.shape[:-1] == output.shape[:-1] and not op.options.get("batch_dims")
        return Router(op) if is_plain and keeps_meaning(op) and _on_last_axis(op) else None
    if op.kind in _WEIGHTED and (bias := bias_of(op)) and bias.shape[-1:] != (depth,):
        return None
    if op.kind == "CONV_2D":
        return Mixer(op) if arguments[0].shape[-1] == source.shape[-1] else None
    if op.kind == "FULLY_CONNECTED":
        return Mixer(op) if arguments[0].shape[-1] % source.shape[-1] == 0 and arguments[0].shape[0] == depth else None
    if source.shape[-1] != depth:
        return None
    if op.kind == "DEPTHWISE_CONV_2D":
        return Channelwise(op, tuple(range(len(op.operands))))
    if op.kind in REDUCTIONS:
        return None if len(source.shape) - 1 in reduced_axes(op) else Channelwise(op)
    return Channelwise(op)


def _has_channels(tensor: Tensor) -> bool:
    has_one_scale = tensor.quantisation is None or len(tensor.quantisation.scales) == 1
    return bool(tensor.shape) and tensor.size > 0 and has_one_scale and tensor.dtype in _NARROW


def _on_last_axis(op: Op) -> bool:
    return op.options.get("axis", 0) in (-1, len(op.operands[0].shape) - 1)
