"""What a user can ask of one compile."""

from dataclasses import dataclass
from typing import Literal, get_args

from ethos_cp.errors import InputError

Goal = Literal["Performance", "Size", "Balanced"]
Solver = Literal["cpsat", "greedy"]
PayloadFormat = Literal["COP1", "COP2"]
Allocator = Literal["CpSat", "Greedy", "LinearAlloc"]

LEVERS = {
    "nhwc": "NHWC for tensors that NHCWB16 would pad",
    "nhcwb16": "the NHCWB16 layout",
    "cascades": "runs of layers that pass rows through ring buffers",
    "overlap": "outputs that overwrite the finished rows of an input",
    "bottom-up": "stripes that run from the last row to the first",
    "in-place": "elementwise kernels that write over an input",
    "channel-slices": "a convolution and the depthwise layer or pool after it, 16 channels at a time",
    "views": "concatenations, slices and, on Ethos-U85, transposes without a copy",
    "order": "operator orders other than the file's",
    "buffering": "weights copied to SRAM before they are used",
    "prefetch": "weight transfers that start in an earlier layer",
    "dead-channels": "removal of channels that are constant or never read",
    "column-folding": "folding columns into the channels of shallow convolutions",
    "forms": "kernels that are regrouped, flattened or transposed to fill the MAC array",
    "neighbours": "blocks that are chosen again to suit the commands before and after them",
    "two-pass-prelu": "PReLU as a ReLU and a depthwise layer",
    "unstacking": "slower and smaller ways to run an LSTM, a computed matrix product, ARG_MAX, TILE or a wide average",
    "partial-sums": "fully connected layers that sum their input a few rows at a time",
    "chains": "elementwise kernels that take their input straight from the kernel before",
    "fast-weights": "the fast weight format",
    "sparsity": "the faster mode for weights with two zeros in every four",
}
U85_LEVERS = ("chains", "fast-weights", "sparsity")  # no other NPU has these


@dataclass(frozen=True, kw_only=True)
class Options:
    optimise: Goal = "Performance"
    arena_cache_size: int | None = None  # bytes of SRAM; overrides the memory mode's figure
    max_cycles: int | None = None
    max_flash: int | None = None  # bytes of the whole output file
    solver: Solver = "cpsat"
    time_limit: float = 3.0  # CP-SAT's deterministic seconds, so that a build repeats under any load
    preserve_inputs: bool = False
    ignore_ops: tuple[str, ...] = ()  # TFLite operator names to keep on the CPU
    require_npu: bool = False
    conservative: bool = False  # emit only kinds of command that Vela emits
    disable: tuple[str, ...] = ()  # keys of LEVERS
    force_block_config: tuple[int, int, int] | None = None  # height, width, depth; used wherever it is legal
    block_config_limit: int | None = None  # block configs that are costed in full for a command; 0 is all, None 3
    max_block_dependency: int = 7  # or the NPU's own limit, if that is less
    allocation_alignment: int = 16
    cpu_tensor_alignment: int = 16
    tensor_allocator: Allocator = "CpSat"
    prove: bool = False  # go on with a search that has stalled close to its bound
    tensor_arena_size: int | None = None  # bytes of the array that firmware declares: the plan and the runtime's share
    integer_io: bool = False  # drop the float conversions at the model's edges
    runtime_state: bool = False  # variable tensors are the runtime's to place, and are copied to and from the plan
    signature: str | None = None  # compile only this one, as a model of its own
    allow_float: bool = False  # pass a float network through to the CPU
    cop_format: PayloadFormat = "COP1"  # of the header before each command stream
    separate_io_regions: bool = False  # inputs and outputs have regions of their own, and the result is a raw archive

    def __post_init__(self) -> None:
        _one_of("optimise", self.optimise, get_args(Goal))
        _one_of("solver", self.solver, get_args(Solver))
        _one_of("tensor_allocator", self.tensor_allocator, get_args(Allocator))
        _one_of("max_block_dependency", self.max_block_dependency, tuple(range(8)))
        _one_of("cop_format", self.cop_format, get_args(PayloadFormat))
        if self.separate_io_regions and self.cop_format != "COP2":
            raise InputError("only a COP2 header can say that regions are separate: add --cop-format COP2")
        if self.separate_io_regions and self.tensor_arena_size is not None:
            raise InputError("--separate-io-regions is for a runtime without a tensor arena: give --arena-cache-size")
        for lever in self.disable:
            _one_of("disable", lever, tuple(LEVERS))
        for name in (
            "arena_cache_size",
            "tensor_arena_size",
            "max_cycles",
            "max_flash",
            "time_limit",
            "block_config_limit",
        ):
            if not (getattr(self, name) or 0) >= 0:
                raise InputError(f"{name} is {getattr(self, name)}: give 0 or more")
        for name in ("allocation_alignment", "cpu_tensor_alignment"):
            value = getattr(self, name)
            if value < 16 or value & (value - 1):
                raise InputError(f"{name} is {value}: give a power of two, 16 or more")

    @property
    def names_budget(self) -> bool:
        return self.arena_cache_size is not None or self.tensor_arena_size is not None

    def allows(self, lever: str) -> bool:
        assert lever in LEVERS
        return lever not in self.disable


def _one_of(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} cannot be {value!r}: choose from {', '.join(map(str, choices))}")
