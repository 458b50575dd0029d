"""TOSA, as a source format. What is compiled from it is a raw archive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ethos_cp.errors import InputError
from ethos_cp.formats import sandbox
from ethos_cp.formats.format import Arrays, CompiledFile, ReferenceRuns, Source, no_cpu
from ethos_cp.formats.raw.writer import raw_archive
from ethos_cp.formats.sandbox import Refusal, Runtime
from ethos_cp.formats.tosa.checks import require_valid
from ethos_cp.formats.tosa.reader import read
from ethos_cp.formats.tosa.schema import IDENTIFIER
from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.ir.image import Image
from ethos_cp.sim.machine import RunOnCpu


class TosaFormat:
    operator_names = ()  # there is no CPU to leave one to

    def recognises(self, data: bytes) -> bool:
        return data[4:8] == IDENTIFIER

    def read_source(self, data: bytes) -> Source:
        return _Source(data, read(data))

    def read_compiled(self, data: bytes) -> CompiledFile:
        raise InputError("the model is not compiled: give the _vela.npz file that was made from it")


@dataclass(frozen=True, eq=False)
class _Source:
    data: bytes
    graph: Graph

    dialect = "tosa"

    @property
    def tensors(self) -> Sequence[Tensor]:
        return [*self.graph.inputs, *self.graph.producer]

    @property
    def subgraphs(self) -> Mapping[int, Graph]:
        return {0: self.graph}

    @property
    def all_ops(self) -> Sequence[Op]:
        return self.graph.ops

    def require_compilable(self) -> None:
        require_valid(self.graph)

    require_runnable = require_compilable

    def require_quantised(self) -> None:
        """Every valid graph is."""

    def require_plannable(self, subgraph: int) -> None:
        """Every valid graph is."""

    def only_signature(self, name: str) -> Source:
        raise InputError("a TOSA file has no signatures: leave --signature out")

    def unshared(self) -> Source:
        return self

    with_integer_edges = with_variable_tensors = unshared

    def write(self, image: Image, provenance: dict[str, Any]) -> bytes:
        return raw_archive(image, provenance)

    def ending_with(self, outputs: Sequence[Tensor]) -> bytes:
        raise InputError("a TOSA file cannot be cut short: export the part that you want")

    def cpu(self, use_micro: bool) -> RunOnCpu:
        return no_cpu

    def run_reference(self, inferences: Sequence[tuple[int, Arrays]], use_micro: bool | None) -> ReferenceRuns:
        if not sandbox.has_tosa():
            raise InputError("verifying TOSA takes its reference model: run `pip install tosa-tools`")
        try:
            outputs = sandbox.infer(Runtime.TOSA, self.data, (), len(self.graph.outputs), [i for _, i in inferences])
        except Refusal as refusal:
            raise InputError(
                f"the TOSA reference model gives no result ({refusal}): give --inputs that suit the model"
            ) from None
        return ReferenceRuns(tuple(map(tuple, outputs)), Runtime.TOSA.value, uses_micro=False)
