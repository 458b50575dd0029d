"""TensorFlow Lite, as a `Format`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ethos_cp.errors import InputError
from ethos_cp.formats.format import Allowance, Arrays, CompiledFile, ReferenceRuns, Source
from ethos_cp.formats.tflite.allowance import allowance_of
from ethos_cp.formats.tflite.compilable import require_compilable, require_plannable, require_quantised
from ethos_cp.formats.tflite.compiled import image_of, read_provenance, require_compiled
from ethos_cp.formats.tflite.container import IDENTIFIER
from ethos_cp.formats.tflite.integer_io import with_integer_edges
from ethos_cp.formats.tflite.loading import check_container
from ethos_cp.formats.tflite.parts import ending_with
from ethos_cp.formats.tflite.reader import TfliteFile, read
from ethos_cp.formats.tflite.reference.cpu import Cpu, require_runnable
from ethos_cp.formats.tflite.reference.whole import run_model
from ethos_cp.formats.tflite.subgraphs import only_signature, unshared
from ethos_cp.formats.tflite.variables import with_variable_tensors
from ethos_cp.formats.tflite.vocabulary import KIND_NUMBERS, PROVENANCE_METADATA
from ethos_cp.formats.tflite.writer import write
from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.ir.image import Image
from ethos_cp.sim.findings import Hazard
from ethos_cp.sim.machine import RunOnCpu


class TfliteFormat:
    operator_names = tuple(KIND_NUMBERS)

    def recognises(self, data: bytes) -> bool:
        return data[4:8] == IDENTIFIER

    def read_source(self, data: bytes) -> Source:
        return _Source(data, read(data))

    def read_compiled(self, data: bytes) -> CompiledFile:
        return _Compiled(data, read(data))


@dataclass(frozen=True, eq=False)
class _Source:
    data: bytes
    file: TfliteFile

    dialect = "tflite"

    @property
    def graph(self) -> Graph:
        return self.file.graph

    @property
    def tensors(self) -> Sequence[Tensor]:
        return self.file.tensors

    @property
    def subgraphs(self) -> Mapping[int, Graph]:
        return self.file.running_subgraphs

    @property
    def all_ops(self) -> Sequence[Op]:
        return self.file.all_ops

    def require_compilable(self) -> None:
        require_compilable(self.file)

    def require_quantised(self) -> None:
        require_quantised(self.file)

    def require_plannable(self, subgraph: int) -> None:
        require_plannable(self.file, subgraph)

    def only_signature(self, name: str) -> Source:
        return self._or_itself(only_signature(self.file, name))

    def unshared(self) -> Source:
        return self._or_itself(unshared(self.file))

    def with_integer_edges(self) -> Source:
        return self._or_itself(with_integer_edges(self.file))

    def with_variable_tensors(self) -> Source:
        return self._or_itself(with_variable_tensors(self.file))

    def _or_itself(self, data: bytes | None) -> Source:
        return _Source(data, read(data)) if data else self

    def require_runnable(self) -> None:
        if self.file.calls_npu:
            raise InputError("the source model is already compiled: give the original first, then the compiled file")
        require_runnable(self.file)

    def write(self, image: Image, provenance: dict[str, Any]) -> bytes:
        return write(self.file, image, provenance)

    def ending_with(self, outputs: Sequence[Tensor]) -> bytes:
        return ending_with(self.file, outputs)

    def cpu(self, use_micro: bool) -> RunOnCpu:
        return Cpu(self.file, use_micro).run_op

    def run_reference(self, inferences: Sequence[tuple[int, Arrays]], use_micro: bool | None) -> ReferenceRuns:
        return run_model(self.data, self.file, inferences, use_micro)


@dataclass(frozen=True, eq=False)
class _Compiled:
    data: bytes
    file: TfliteFile

    is_raw = False

    @property
    def size_bytes(self) -> int:
        return len(self.data)

    @cached_property
    def image(self) -> Image:
        return image_of(self.file)

    @property
    def provenance(self) -> dict[str, Any] | None:
        return read_provenance(self.file)

    @property
    def is_ours(self) -> bool:
        return self.file.metadata(PROVENANCE_METADATA) is not None

    @property
    def all_ops(self) -> Sequence[Op]:
        return self.file.all_ops

    def require_compiled(self) -> None:
        require_compiled(self.file)

    def allowance(self, pointer_bytes: int = 4, optimised_kernels: bool = False) -> Allowance:
        return allowance_of(self.file, self.image, pointer_bytes, optimised_kernels)

    def loading_hazards(self) -> Iterator[Hazard]:
        return check_container(self.data, self.file)

    def cpu(self, use_micro: bool) -> RunOnCpu:
        require_runnable(self.file)
        return Cpu(self.file, use_micro).run_op
