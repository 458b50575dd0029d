"""What can be learnt from a compiled file alone, whichever compiler made it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ethos_cp.hw.target import Target
from ethos_cp.ir.graph import Tensor
from ethos_cp.ir.image import Image, NpuCall, Subgraph
from ethos_cp.report.footprint import MEMORY_LABELS, Footprint
from ethos_cp.report.text import dimensions, printable, table
from ethos_cp.sim.registry import simulator_for
from ethos_cp.sim.timing import Timing

KIB = 1024


@dataclass(frozen=True)
class Facts:
    image: Image
    footprint: Footprint
    timing: Timing
    provenance: dict[str, Any] | None
    target_origin: str  # recorded, given or assumed

    def as_json(self) -> dict[str, Any]:
        image, footprint, target = self.image, self.footprint, self.footprint.target
        record = self.provenance
        return {
            "compiler": record and {"name": "ethos-cp", "version": record.get("version")},
            "options": record and record.get("options", {}),
            "target": {
                "accelerator": target.npu.name,
                "system_config": target.system_config,
                "memory_mode": target.memory_mode,
                "core_clock": target.core_clock,
                "origin": self.target_origin,
            },
            "memory": {**footprint.sizes, "bytes_by_memory": footprint.by_memory},
            "cycles": self.timing.cycles,
            "macs": self.timing.macs,
            "inputs": [_tensor_json(tensor, image) for tensor in image.inputs],
            "outputs": [_tensor_json(tensor, image) for tensor in image.outputs],
            "later_signatures": [
                {
                    "subgraph": number,
                    "inputs": [_tensor_json(tensor, image) for tensor in image.later[number].inputs],
                    "outputs": [_tensor_json(tensor, image) for tensor in image.later[number].outputs],
                }
                for number in image.entries[1:]
            ],
            "cpu_operators": [{"kind": op.custom_code or op.kind, "name": op.name} for op in image.cpu_ops],
            "segments": [
                {
                    "cycles": cycles,
                    "payload_bytes": len(call.payload),
                    "disassembly": simulator_for(image).disassemble(call.payload),
                }
                for call, cycles in zip(image.calls, self.timing.call_cycles, strict=True)
            ],
        }

    def __str__(self) -> str:
        target = self.footprint.target
        origin = [*self._compiler_lines(), *target_lines(target)]
        if self.target_origin == "assumed":
            origin.append("The file does not name its system; give --system-config and --memory-mode if it is another.")
        on_cpu = [f"   CPU: {printable(f'{op.custom_code or op.kind} = {op.name}')}" for op in self.image.cpu_ops]
        blocks = [
            origin,
            memory_lines(self.footprint),
            [f"CPU operators = {len(on_cpu)}", *on_cpu, f"NPU segments = {len(self.image.calls)}"],
            cycle_lines(self.timing, target, self.image),
            [edges_table(self.image, entry_parts(self.image))],
            [disassembly(self.image)],
        ]
        return "\n\n".join("\n".join(block) for block in blocks).rstrip()

    def _compiler_lines(self) -> Iterator[str]:
        if self.provenance is None:
            yield row("Compiler", "not recorded")
            return
        yield row("Compiler", f"ethos-cp {self.provenance.get('version')}")
        options = self.provenance.get("options", {})
        chosen = [f"{name}={value}" for name, value in options.items()] if isinstance(options, dict) else [str(options)]
        yield row("Options", ", ".join(chosen) or "the defaults")


def row(label: str, value: str, unit: str = "") -> str:
    """Laid out as in Vela's summary, which scripts parse."""
    return printable(f"{label:<32} {value:>20} {unit}".rstrip())


def accelerator_label(target: Target) -> str:
    return target.npu.name.title().replace("-", "_")


def target_lines(target: Target) -> list[str]:
    return [
        row("Accelerator configuration", accelerator_label(target)),
        row("System configuration", target.system_config),
        row("Memory mode", target.memory_mode),
        row("Accelerator clock", f"{target.core_clock / 1e6:g}", "MHz"),
    ]


def memory_lines(footprint: Footprint) -> list[str]:
    constants, arena, cache = (MEMORY_LABELS[memory.kind] for memory in footprint.target.regions)
    totals = {kind: size for kind, size in footprint.by_memory.items() if size or kind == "Sram"}
    allowance = f"bytes, with {footprint.allowance_bytes:,} allowed for the runtime"
    more = f"{footprint.optimised_kernel_bytes:,}", "bytes at most, if the runtime is built with them"
    return [
        *(row(f"Total {MEMORY_LABELS[kind]} used", f"{size / KIB:.2f}", "KiB") for kind, size in totals.items()),
        row(
            "Commands and constants" if footprint.is_raw else "Model file",
            f"{footprint.file_bytes:,}",
            f"bytes in {constants}",
        ),
        row("Planned arena", f"{footprint.arena_bytes:,}", f"bytes in {arena}"),
        *([row("Cache", f"{footprint.cache_bytes:,}", f"bytes in {cache}")] if footprint.cache_bytes else []),
        *[row("Tensor arena to declare", f"{footprint.tensor_arena_bytes:,}", allowance)] * (not footprint.is_raw),
        *[row("CMSIS-NN's kernels add", *more)] * bool(footprint.optimised_kernel_bytes),
    ]


def cycle_lines(timing: Timing, target: Target, image: Image) -> list[str]:
    lines = [row("Neural network macs", str(timing.macs), "MACs/batch")]
    if timing.cycles:
        seconds = timing.cycles / target.core_clock
        lines += [
            row("Total cycles", str(timing.cycles), "cycles/batch (estimated)"),
            row("Batch Inference time", f"{seconds * 1e3:.2f}", f"ms, {1 / seconds:.2f} inferences/s (batch size 1)"),
        ]
    if image.later:
        lines.append("Each subgraph is counted once: every signature, both branches of an IF, and one round of a loop.")
    if cpu_operators := len(image.cpu_ops):
        lines.append(f"CPU operators are not timed: an inference also has to wait for {cpu_operators} of them.")
    return lines


def edges_table(image: Image, parts: Mapping[str, Subgraph | NpuCall]) -> str:
    """The inputs and outputs of each part, after its label."""
    sides = [(label + role, getattr(part, f"{role}s")) for label, part in parts.items() for role in ("input", "output")]
    edges = [(role, tensor) for role, tensors in sides for tensor in tensors]
    rows = [
        (role, t.dtype, dimensions(t.shape), t.size_bytes or 0, image.offsets.get(t, "-"), t.name) for role, t in edges
    ]
    return table(("Tensor", "Type", "Shape", "Bytes", "Offset", "Name"), rows)


def entry_parts(image: Image) -> dict[str, Subgraph]:
    return {f"subgraph {number} " * bool(number): image.subgraphs[number] for number in image.entries}


def disassembly(image: Image) -> str:
    return "\n\n".join(
        "\n".join([f"NPU segment {number}", *simulator_for(image).disassemble(call.payload)])
        for number, call in enumerate(image.calls)
    )


def _tensor_json(tensor: Tensor, image: Image) -> dict[str, Any]:
    return {"name": tensor.name, "dtype": tensor.dtype, "shape": tensor.shape, "offset": image.offsets.get(tensor)}
