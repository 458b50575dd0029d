"""How far a kernel may run ahead of the one before it."""

from ethos_cp.sim.commands import Area, FeatureMap, Interval, KernelCommand
from ethos_cp.sim.footprint import ByteBoxes, Canvas, map_bytes


def highest_safe(
    previous: KernelCommand, ofm_base: int, command: KernelCommand, source: FeatureMap, base: int, canvas: Canvas
) -> int:
    """The highest BLOCKDEP, up to the command's own, at which it reads `source` only after `previous` has written it.

    If job j reads what the b-th last block writes, both counted from 0, BLOCKDEP may be at most j + b. Of a chain,
    give the member that writes, or that reads.
    """
    safe, blocks = command.blockdep, _block_count(previous)
    written = [
        map_bytes(previous.ofm, ofm_base, previous.stored(_block(previous, blocks - 1 - back)), whole_bricks=True)
        for back in range(min(safe, blocks))
    ]
    for job in range(safe):
        read = _job_bytes(command, source, base, job) if job < safe else []
        for back, block in enumerate(written):
            if job + back < safe and canvas.meet(read, block):
                safe = job + back
    return safe


def _grid(command: KernelCommand) -> tuple[int, int, int]:
    (height, width, depth), block = command.shape, command.block
    return -(-height // block.height), -(-width // block.width), -(-depth // block.depth)


def _block_count(command: KernelCommand) -> int:
    rows, columns, slices = _grid(command)
    return rows * columns * slices


def _block(command: KernelCommand, number: int) -> Area:
    """Blocks run channels first, then columns, then rows."""
    _, columns, slices = _grid(command)
    (height, width, depth), block = command.shape, command.block
    return (
        _piece(number // slices // columns, block.height, height),
        _piece(number // slices % columns, block.width, width),
        _piece(number % slices, block.depth, depth),
    )


def _piece(number: int, size: int, extent: int) -> Interval:
    return number * size, min(extent, (number + 1) * size)


def _job_bytes(command: KernelCommand, source: FeatureMap, base: int, job: int) -> ByteBoxes:
    """A job is a block, or one slice of a block's input channels. A large window counts as one job, which is safe."""
    height, width, depth = source.shape
    mixes, window = command.operation.mixes_channels, command.window
    number, part = divmod(job, -(-depth // command.slice_depth) if mixes else 1)
    if number >= _block_count(command):
        return []
    rows, columns, channels = _block(command, number)
    if mixes:
        inputs = _piece(part, command.slice_depth, depth)
        if source is command.ifm2:  # a matrix product's weights
            return map_bytes(source, base, ((0, 1), channels, inputs))
        channels = inputs

    def seen(outputs: Interval, stride: int, span: int, padding: int, extent: int, zoom: int) -> Interval:
        if extent == 1 and command.operation.is_elementwise:
            return 0, 1  # broadcast
        first, end = outputs[0] * stride - padding, (outputs[1] - 1) * stride + span - padding
        return min(max(0, first // zoom), extent - 1), min(extent, max(1, -(-end // zoom)))

    rows = seen(rows, window.stride_y, window.span_y, window.pad_top, height, window.zoom)
    columns = seen(columns, window.stride_x, window.span_x, window.pad_left, width, window.zoom_x)
    return map_bytes(source, base, (rows, columns, (0, 1) if depth == 1 else channels))
