"""All that compiling, verifying and reporting know of a file format."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Array, Graph, Op, Tensor
from ethos_cp.ir.image import Image
from ethos_cp.sim.findings import Hazard
from ethos_cp.sim.machine import RunOnCpu

Arrays = tuple[Array, ...]  # one for each input, or for each output


class ReferenceRuns(NamedTuple):
    outputs: tuple[Arrays, ...]
    method: str
    uses_micro: bool
    stand_ins: tuple[str, ...] = ()  # custom operators that no runtime knows


class Allowance(NamedTuple):
    """What the runtime takes of the arena that it is given."""

    beside_bytes: int  # for as long as the model is loaded, in addition to the plan
    setup_bytes: int  # in all while it loads the model, when the plan's bytes are still free

    def declared_bytes(self, plan_bytes: int) -> int:
        return max(round_up(plan_bytes, ALIGNMENT_BYTES) + self.beside_bytes, self.setup_bytes)

    def room_bytes(self, declared_bytes: int) -> int:
        """For the plan. It is negative if the runtime itself does not fit."""
        usable_bytes = declared_bytes - declared_bytes % ALIGNMENT_BYTES
        return usable_bytes - self.beside_bytes if usable_bytes >= self.setup_bytes else -1


class Source(Protocol):
    """A model that is yet to be compiled."""

    @property
    def dialect(self) -> str:
        """Whose operators and conventions its graphs have."""

    @property
    def graph(self) -> Graph: ...

    @property
    def tensors(self) -> Sequence[Tensor]:
        """Of that graph, used or not."""

    @property
    def data(self) -> bytes: ...

    @property
    def subgraphs(self) -> Mapping[int, Graph]:
        """By number, but for those that only initialise."""

    @property
    def all_ops(self) -> Sequence[Op]: ...

    def require_compilable(self) -> None: ...

    def require_quantised(self) -> None: ...

    def require_plannable(self, subgraph: int) -> None: ...

    def require_runnable(self) -> None: ...

    def only_signature(self, name: str) -> Source:
        """That signature and the subgraphs which it runs, as a model of its own."""

    def unshared(self) -> Source:
        """The same model, in which no two operators run one subgraph."""

    def with_integer_edges(self) -> Source:
        """The model without the float conversions of its inputs and outputs."""

    def with_variable_tensors(self) -> Source:
        """The same model with state that a plan can hold, if it has resource variables that allow it."""

    def write(self, image: Image, provenance: dict[str, Any]) -> bytes:
        """The compiled file."""

    def ending_with(self, outputs: Sequence[Tensor]) -> bytes:
        """The part of the model that computes these tensors, as a file."""

    def cpu(self, use_micro: bool) -> RunOnCpu: ...

    def run_reference(self, inferences: Sequence[tuple[int, Arrays]], use_micro: bool | None) -> ReferenceRuns:
        """Each is a subgraph's number and its inputs. With None it uses TensorFlow Lite Micro if that is installed."""


class CompiledFile(Protocol):
    """Made by any compiler. Each part is checked when it is asked for."""

    @property
    def size_bytes(self) -> int: ...

    @property
    def image(self) -> Image: ...

    @property
    def provenance(self) -> dict[str, Any] | None:
        """What `Source.write` was given, or None if another compiler made the file."""

    @property
    def is_raw(self) -> bool:
        """Whether it is for a runtime of the user's own, and so gives only the width and the count of its tensors."""

    @property
    def is_ours(self) -> bool: ...

    @property
    def all_ops(self) -> Sequence[Op]:
        """As the runtime sees them: the NPU's calls too, and the first subgraph's first."""

    def require_compiled(self) -> None: ...

    def allowance(self, pointer_bytes: int = 4, optimised_kernels: bool = False) -> Allowance: ...

    def loading_hazards(self) -> Iterator[Hazard]:
        """What the runtime or the driver would refuse in the file itself."""

    def cpu(self, use_micro: bool) -> RunOnCpu: ...


class Format(Protocol):
    @property
    def operator_names(self) -> Collection[str]: ...

    def recognises(self, data: bytes) -> bool: ...

    def read_source(self, data: bytes) -> Source: ...

    def read_compiled(self, data: bytes) -> CompiledFile: ...


def no_cpu(op: Op, values: Mapping[Tensor, Any]) -> Mapping[Tensor, Any]:
    raise InputError(f"no CPU kernel runs {op.kind} in this kind of file: export the model again")
