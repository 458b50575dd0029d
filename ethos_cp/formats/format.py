"""All that compiling, verifying and reporting know of a file format."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from ethos_cp.ir.graph import Array, Graph, Op, Tensor
from ethos_cp.ir.image import Image
from ethos_cp.sim.hazards.kinds import Hazard
from ethos_cp.sim.machine import RunOnCpu

Arrays = tuple[Array, ...]  # one for each input, or for each output


class ReferenceRuns(NamedTuple):
    outputs: tuple[Arrays, ...]
    method: str
    uses_micro: bool
    stand_ins: tuple[str, ...] = ()  # custom operators that no runtime knows


class Source(Protocol):
    """A model that is yet to be compiled."""

    @property
    def graph(self) -> Graph: ...

    @property
    def tensors(self) -> Sequence[Tensor]:
        """Of that graph, used or not."""

    @property
    def later_ops(self) -> Sequence[Op]:
        """Of the other subgraphs."""

    @property
    def nested_ops(self) -> Sequence[tuple[int, Op]]:
        """Those of them that the CPU may run in any inference, each with its subgraph's number."""

    def require_compilable(self) -> None: ...

    def require_runnable(self) -> None: ...

    def write(self, image: Image, provenance: dict[str, Any]) -> bytes:
        """The compiled file."""

    def ending_with(self, outputs: Sequence[Tensor]) -> bytes:
        """The part of the model that computes these tensors, as a file."""

    def cpu(self, use_micro: bool) -> RunOnCpu: ...

    def run_reference(self, inputs: Sequence[Arrays], use_micro: bool | None) -> ReferenceRuns:
        """Successive inferences. With None it uses TensorFlow Lite Micro if that is installed."""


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
    def is_ours(self) -> bool: ...

    @property
    def all_ops(self) -> Sequence[Op]:
        """As the runtime sees them: the NPU's calls too, and the first subgraph's first."""

    def require_compiled(self) -> None: ...

    def loading_hazards(self) -> Iterator[Hazard]:
        """What the runtime or the driver would refuse in the file itself."""

    def cpu(self, use_micro: bool) -> RunOnCpu: ...


class Format(Protocol):
    @property
    def operator_names(self) -> Collection[str]: ...

    def recognises(self, data: bytes) -> bool: ...

    def read_source(self, data: bytes) -> Source: ...

    def read_compiled(self, data: bytes) -> CompiledFile: ...
