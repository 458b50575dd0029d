"""A compile, with the figures that several of its reports share."""

from dataclasses import dataclass

from ethos_cp.analysis.compilation import Compilation
from ethos_cp.formats.format import CompiledFile
from ethos_cp.formats.registry import CONTAINERS, read_compiled
from ethos_cp.report.footprint import Footprint
from ethos_cp.report.self_test import SelfTest


@dataclass(frozen=True)
class Outcome:
    network: str
    compilation: Compilation
    model: bytes  # the output file
    compiled: CompiledFile  # the same, read back
    footprint: Footprint
    self_test: SelfTest | None = None

    @staticmethod
    def of(network: str, compilation: Compilation, container: str | None = None) -> "Outcome":
        model, compiled = compilation.model, read_compiled(compilation.model)
        if container and compiled.is_raw != (container == "raw"):
            model = CONTAINERS[container].write(compilation.image, compiled.provenance or {})
            compiled = read_compiled(model)
        return Outcome(network, compilation, model, compiled, Footprint.of(compiled, compilation.target))

    def in_container(self, container: str) -> "Outcome":
        return Outcome.of(self.network, self.compilation, container)

    @property
    def cpu_operators(self) -> int:
        return len(self.compilation.cpu_ops)

    @property
    def npu_operators(self) -> int:
        """Of the source model. One that a rewrite removed, or made a view of, counts as the NPU's."""
        program, graphs = self.compilation.program, self.compilation.graphs
        on_cpu = {(program.subgraph_of[step], step.op.index) for step in program.cpu_ops}
        return sum((number, op.index) not in on_cpu for number, graph in graphs.items() for op in graph.ops)

    @property
    def original_weight_bytes(self) -> int:
        weights = {kernel.weights for kernel in self.compilation.program.kernels if kernel.weights}
        return sum(each.values.size for each in weights)

    @property
    def encoded_constant_bytes(self) -> int:
        """Weights, with their scales, the tables and any constant operands."""
        return max((len(call.constants) for call in self.compilation.image.calls), default=0)
