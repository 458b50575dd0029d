"""What a listing says of an Ethos-U85's own registers."""

from collections.abc import Iterator

from ethos_cp.ir.program import Scale
from ethos_cp.sim.disassemble import result_steps, scale_text
from ethos_cp.sim.u85.decoded import U85Command


def details(command: U85Command) -> Iterator[str]:
    if command.scalar is not None:
        yield f"scalar   {command.scalar}"
    if command.operation.is_resize:
        yield f"resize   in units of {command.window.units}, from {command.offsets}"
    yield f"result   {', '.join(_arithmetic(command))}"
    yield f"buffers  {', '.join(_buffers(command))}"


def _arithmetic(command: U85Command) -> Iterator[str]:
    for name, (scale, rounding, headroom) in zip(("ifm", "ifm2"), command.input_scales, strict=True):
        if scale != Scale():
            yield f"{name} scale {scale_text(scale)} ({rounding.name.lower()}, headroom {headroom})"
    if command.divides:
        yield "divided by the count"
    yield from result_steps(command)
    if not command.is_clamped:
        yield "clamp off"
    if command.axes != (0, 1, 2):
        yield f"stored as {''.join('HWC'[axis] for axis in command.axes)}"
    if command.reversed_axis is not None:
        yield f"{'HWC'[command.reversed_axis]} reversed"


def _buffers(command: U85Command) -> Iterator[str]:
    yield f"micro-block {'x'.join(map(str, command.micro_block))}"
    if not command.operation.is_elementwise:
        start = " from ifm2" * command.starts_from_ifm2 + " kept" * command.resumes
        yield f"{48 if command.wide_accumulators else 32}-bit accumulators{start}"
    if command.weights:
        yield f"{'fast' if command.fast_weights else 'standard'}{' sparse' * command.sparse_weights} weights"
