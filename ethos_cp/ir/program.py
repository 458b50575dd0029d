"""The lowered model: NPU kernels with explicit arithmetic, and CPU operators. It has no addresses or costs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from ethos_cp.ir.graph import Array, Op, Tensor

ELEMENT_BYTES = {"int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "int32": 4, "int64": 8}
_NAME_LENGTH = 32


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes that kernels reach through views.

    Unless it is state, each byte is written at most once, before any read. The planner relies on that to reorder
    kernels and cut them into stripes, and decides itself what runs in place.
    """

    name: str
    size_bytes: int
    data: bytes | None = field(default=None, repr=False)  # a constant, which stays in flash
    is_state: bool = False  # a variable tensor: lives for ever, and may be rewritten


@dataclass(frozen=True)
class View:
    """A feature map in a buffer: element (y, x, c) is at `offset + y * stride_y + x * stride_x + c * stride_c`.

    Strides are bytes, and positive but for an output's. A buffer can become a ring, or take another layout, only if
    all its views agree on the length of a row.
    """

    buffer: Buffer
    dtype: str
    height: int
    width: int
    depth: int
    stride_y: int
    stride_x: int
    offset: int = 0
    zero_point: int = 0
    plane_bytes: int = 0  # between channels, if they are not adjacent. Only an output can be planar

    @staticmethod
    def dense(buffer: Buffer, dtype: str, shape: tuple[int, int, int], zero_point: int = 0, offset: int = 0) -> View:
        height, width, depth = shape
        pixel_bytes = depth * ELEMENT_BYTES[dtype]
        return View(buffer, dtype, height, width, depth, width * pixel_bytes, pixel_bytes, offset, zero_point)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.depth

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @property
    def stride_c(self) -> int:
        return self.plane_bytes or ELEMENT_BYTES[self.dtype]


class Operation(Enum):
    CONV = "conv"
    DEPTHWISE = "depthwise"
    MAX_POOL = "max_pool"
    AVERAGE_POOL = "average_pool"
    REDUCE_SUM = "reduce_sum"
    MUL = "mul"
    ADD = "add"
    SUB = "sub"
    MIN = "min"
    MAX = "max"
    LEAKY_RELU = "leaky_relu"
    ABS = "abs"
    CLZ = "clz"
    SHR = "shr"
    SHL = "shl"
    # Only some NPUs have the rest.
    MATMUL = "matmul"  # of one row: each pixel of the second input is the weights of an output channel
    MIN_POOL = "min_pool"
    ARG_MAX = "arg_max"  # the first column of the window that holds its greatest value
    NO_POOL = "no_pool"  # it only scales or moves, even 32-bit sums. Of any weights, only the biases and scales count
    RESIZE_NEAREST = "resize_nearest"
    RESIZE_BILINEAR = "resize_bilinear"
    TRANSPOSE = "transpose"  # a copy that swaps columns and channels
    REVERSE = "reverse"  # a copy that reverses the channels
    GATHER = "gather"  # of one row: the second input holds the column of the first that each pixel is a copy of
    DIV = "div"
    LOGICAL_SHR = "logical_shr"
    EQUAL = "equal"  # comparisons give -1 for true
    NOT_EQUAL = "not_equal"
    GREATER_EQUAL = "greater_equal"
    GREATER = "greater"
    AND = "and"
    OR = "or"
    XOR = "xor"
    NOT = "not"
    AND_NOT = "and_not"

    @cached_property
    def is_elementwise(self) -> bool:
        others = "depthwise", "arg_max", "transpose", "reverse", "gather"
        return not (self.mixes_channels or self.is_resize or self.value.endswith("_pool") or self.value in others)

    @cached_property
    def mixes_channels(self) -> bool:
        return self.value in ("conv", "reduce_sum", "matmul")

    @cached_property
    def is_resize(self) -> bool:
        return self.value.startswith("resize")

    @cached_property
    def moves_channels(self) -> bool:
        return self.value in ("transpose", "reverse")

    @cached_property
    def keeps_axes(self) -> bool:
        """Whether each output comes from one window of the inputs, which slides alike over rows and columns."""
        return not (self.is_resize or self.value in ("matmul", "transpose", "reverse", "gather", "arg_max"))


class Rounding(Enum):
    DOUBLE = auto()  # TFLite's two-step rounding
    TRUNCATE = auto()
    NATURAL = auto()
    DOUBLE_UPWARD = auto()  # twice, with halves upward both times
    SYMMETRIC = auto()  # halves away from zero
    FLOOR = auto()


class Upscale(Enum):
    NONE = auto()
    NEAREST = auto()  # each element becomes 2x2
    ZEROS = auto()  # elements go to even positions, with zeros between


class Scale(NamedTuple):
    """Multiply by `multiplier / 2**shift`."""

    multiplier: int = 1
    shift: int = 0


@dataclass(frozen=True)
class Window:
    """Bottom and right padding are whatever the output's size needs beyond the (upscaled) input."""

    height: int = 1
    width: int = 1
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1
    pad_top: int = 0
    pad_left: int = 0
    upscale: Upscale = Upscale.NONE
    units: tuple[int, int] = (1, 1)  # a resize counts all the above in so many parts of a row, and of a column

    @property
    def span_y(self) -> int:
        return (self.height - 1) * self.dilation_y + 1

    @property
    def span_x(self) -> int:
        return (self.width - 1) * self.dilation_x + 1

    @property
    def zoom(self) -> int:
        """How many of its rows one row of the input makes."""
        return self.units[0] if self.upscale is Upscale.NONE else 2

    @property
    def zoom_x(self) -> int:
        return self.units[1] if self.upscale is Upscale.NONE else 2


@dataclass(frozen=True, eq=False)
class Weights:
    """Kernels that share one of these, or just its array of values, share those bytes in flash."""

    values: Array  # int16, minus the zero point, as (output, y, x, input); a depthwise kernel has one input
    biases: Array  # int64, one per output; so are the next two
    multipliers: Array
    shifts: Array

    @property
    def most_bytes(self) -> int:
        """More than enough for them and their scales, however they are encoded."""
        return 2 * self.values.size + 32 * len(self.values) + 256


class Scaled(Enum):
    BOTH = auto()  # each by a whole factor
    A = auto()  # by a full multiplier and shift, while the other is only shifted left
    B = auto()
    EACH = auto()  # by a full multiplier and shift of its own, which only some NPUs can do


class InputScale(NamedTuple):
    scale: Scale = Scale()
    rounding: Rounding = Rounding.DOUBLE
    headroom: int = 0  # double rounding acts as if the input had first been shifted left by so many bits


@dataclass(frozen=True)
class OperandScaling:
    """How sums and comparisons scale A and B, the operands after any swap. See docs/internals/hardware.md."""

    scaled: Scaled = Scaled.BOTH
    opa: Scale = field(default_factory=Scale)  # of the operand that is scaled; of A, if both are
    opb: int = 1  # the factor of B, if both are
    rounding: Rounding = Rounding.DOUBLE
    each: tuple[InputScale, ...] = ()  # of A and B


@dataclass(frozen=True)
class Lut:
    """A table of 256 bytes (8 to 8 bits), 1 KiB (8 to 32 bits) or 2 KiB (16 bits). Equal tables are one table."""

    data: bytes = field(repr=False)


class BuiltIn(Enum):
    TANH = auto()
    SIGMOID = auto()


class Origin(NamedTuple):
    """The source operator that a kernel serves."""

    op_index: int | None
    kind: str
    name: str


@dataclass(frozen=True, eq=False)
class Kernel:
    """One NPU operation over a whole feature map. The planner may cut it by rows, and by depth if it has weights."""

    operation: Operation
    ifm: View
    ofm: View  # with a table, its zero point is that of the table's input
    origin: Origin
    ifm2: View | None = None  # an extent of 1 broadcasts
    scalar: int | None = None  # in place of ifm2, with ifm's type
    scalar_zero_point: int = 0
    swapped: bool = False  # the second operand is A
    window: Window = field(default_factory=Window)
    weights: Weights | None = None
    # For all channels; None with weights, and for max pool. An average pool's divides by the window's area, and a
    # window that meets padding divides by the elements that it does cover.
    scale: Scale | None = None
    rounding: Rounding = Rounding.DOUBLE
    operand_scaling: OperandScaling = field(default_factory=OperandScaling)
    clamp: tuple[int, int] | None = None  # None is the whole range of the output type, or of the table's input
    activation: Lut | BuiltIn | None = None
    clip_type: str | None = None  # clamps to this, not to the output's type: int8 for a 1 KiB table, int32 to wrap
    wide_accumulators: bool = False  # sums may need more than 32 bits
    built_in_lut: Lut | None = None  # on an NPU whose built-in functions read a table
    # A chain passes its results through elementwise kernels before `ofm` is written. Each of those takes the result of
    # the one before as its `ifm`. Of that view and of their `ofm`, as of `result`, only the type and zero point count.
    links: tuple[Kernel, ...] = ()
    result: View | None = None  # of the first member

    @property
    def inputs(self) -> tuple[View, ...]:
        own = (self.ifm,) if self.ifm2 is None else (self.ifm, self.ifm2)
        return (*own, *self.link_inputs) if self.links else own

    @property
    def link_inputs(self) -> tuple[View, ...]:
        return tuple(link.ifm2 for link in self.links if link.ifm2)

    @property
    def members(self) -> tuple[Kernel, ...]:
        """Each with the type and zero point of its own result."""
        if not self.links:
            return (self,)
        return replace(self, ofm=self.result or self.ofm, links=(), result=None), *self.links

    @property
    def views(self) -> tuple[View, ...]:
        return (*self.inputs, self.ofm)

    @property
    def is_scaling_pool(self) -> bool:
        """Narrow data gets a scale for each channel from a pool of one element."""
        return self.operation is Operation.NO_POOL and self.ifm.element_bytes < 4

    @property
    def lut(self) -> Lut | None:
        """The members of a chain have at most one between them."""
        own = self.activation if isinstance(self.activation, Lut) else self.built_in_lut
        return own or next((link.lut for link in self.links if link.lut), None) if self.links else own

    def with_views(self, change: Callable[[View], View]) -> Kernel:
        links = tuple(replace(link, ifm2=change(link.ifm2)) if link.ifm2 else link for link in self.links)
        return replace(
            self, ifm=change(self.ifm), ifm2=self.ifm2 and change(self.ifm2), ofm=change(self.ofm), links=links
        )


@dataclass(frozen=True, eq=False)
class Segment:
    """What becomes one `ethos-u` operator. Only its inputs and outputs are shared with the rest of the program."""

    kernels: tuple[Kernel, ...]  # in an order that can run
    inputs: tuple[Tensor, ...]  # variable tensors included
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class CpuOp:
    op: Op
    reason: str  # the limit that it broke, the value found, and what to change
    workspace: Tensor | None = None  # a port that stands for the arena of the subgraphs that it runs


class Choice(NamedTuple):
    """Another way to compute part of a model, which trades memory for cycles. A plain program takes none."""

    kind: str  # one of CHOICES
    op_index: int | None = None  # None stands for every operator

    def is_in(self, taken: Collection[Choice]) -> bool:
        return self in taken or Choice(self.kind) in taken


# Each kind, and whether the search for speed starts with it. The others are for memory, or seldom pay.
CHOICES = {
    **dict.fromkeys(("gathered", "two-pass"), True),
    **dict.fromkeys(("copied", "apart", "summed", "upright", "repacked", "unchained"), False),
    **dict.fromkeys(("staged", "spread", "indexed"), False),
}


@dataclass(frozen=True, eq=False)
class Program:
    steps: tuple[Segment | CpuOp, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    # Every tensor that the output file names and the arena plan places. Each fills a buffer of its own, densely.
    # Constants, and tensors that the runtime must place, are absent.
    ports: Mapping[Tensor, Buffer]
    # The choices that exist, taken or not, each with the buffers whose size or lifetime it bears on.
    choices: Mapping[Choice, Set[Buffer]] = field(default_factory=dict)
    # In a subgraph that an operator runs: the ports that lie in a buffer of the caller's, and so take no memory here.
    borrowed: Mapping[Buffer, Buffer] = field(default_factory=dict)
    external: Set[Buffer] = frozenset()  # the ports that lie in the application's own memory, outside the arena
    # In the program of a whole model: its later subgraphs, by number. `steps` and `ports` include theirs.
    later: Mapping[int, Program] = field(default_factory=dict)

    @cached_property
    def subgraph_of(self) -> Mapping[Segment | CpuOp, int]:
        later = {step: number for number, program in self.later.items() for step in program.steps}
        return {step: later.get(step, 0) for step in self.steps}

    @property
    def kernels(self) -> Iterator[Kernel]:
        return (kernel for step in self.steps if isinstance(step, Segment) for kernel in step.kernels)

    @property
    def cpu_ops(self) -> tuple[CpuOp, ...]:
        return tuple(step for step in self.steps if isinstance(step, CpuOp))


def origin_of(step: Kernel | CpuOp) -> Origin:
    if isinstance(step, Kernel):
        return step.origin
    return Origin(step.op.index, step.op.custom_code or step.op.kind, step.op.name)


def short_name(origin: Origin) -> str:
    """The converter names a tensor by the paths of all the layers that it fused, with semicolons between."""
    name = "/".join(origin.name.partition(";")[0].split("/")[-2:])
    number = "" if origin.op_index is None else f" {origin.op_index}"
    return origin.kind + number + f" {name[-_NAME_LENGTH:]!r}" * (origin.name != origin.kind)
