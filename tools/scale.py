"""Measures how compile time and memory grow with a model's depth and with its size.

Each compile is a fresh `ethos-cp compile` process, so the figures include start-up.
docs/internals/testing.md quotes them.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

TARGETS = {
    "u55": ("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("ethos-u65-256", "Ethos_U65_High_End", "Dedicated_Sram_384KB"),
}
REQUESTS = {
    "default": ("u55", []),
    "size": ("u55", ["--optimise=Size"]),
    "cache": ("u65", []),
    "search cut short": ("u55", ["--time-limit=0.001"]),
}


def deep(share):
    """2,000 operators: residual blocks of five."""
    from devkit.builder import Builder

    b = Builder()
    x = b.input((1, 16, 12, 16))
    for block in range(round(400 * share)):
        y = b.depthwise(b.conv(x, 24 + 8 * (block % 6), activation="RELU6"))
        x = b.add(x, b.conv(b.unary("HARD_SWISH", y), 16))
    return b.build(x)


def large(share):
    """20 MB, with an input of 1024x1024."""
    from devkit.builder import Builder

    b = Builder()
    layer = partial(_layer, b)
    side, widest = round(1024 * share**0.5), round(31 * share**0.5) * 16
    x = layer("CONV_2D", b.input((1, side, side, 3)), (16, 3, 3, 3), 2)
    for depth in (32, 64, 96, 128, widest):
        x = layer("DEPTHWISE_CONV_2D", x, (1, 3, 3, x.shape[3]), 2)
        x = layer("CONV_2D", x, (depth, 1, 1, x.shape[3]), 1)
    for _ in range(9):
        x = layer("CONV_2D", x, (widest, 3, 3, x.shape[3]), 1)
    return b.build(x)


def transformer(share):
    """20 blocks of four heads, on 64 tokens of 96 channels."""
    from devkit.builder import Builder

    b = Builder()
    x = b.input((64, 96))

    def heads(x):
        return b.transpose(b.reshape(b.fully_connected(x, 96), (64, 4, 24)), (1, 0, 2))

    for _ in range(round(20 * share)):
        mixed = b.matmul(b.softmax(b.matmul(heads(x), heads(x), adj_y=True)), heads(x))
        x = b.add(x, b.fully_connected(b.reshape(b.transpose(mixed, (1, 0, 2)), (64, 96)), 96))
        x = b.add(x, b.fully_connected(b.unary("HARD_SWISH", b.fully_connected(x, 192)), 96))
    return b.build(x)


def lstm(share):
    """500 steps of 64 units, unrolled as the converter does: the input products come first."""
    from devkit.builder import Builder

    b, steps, units = Builder(), round(500 * share), 64
    rows = b.op_with_outputs("SPLIT", [b.constant(0), b.input((steps, 16))], [(1, 16)] * steps, num_splits=steps)
    weights = [b.rng.normal(0, depth**-0.5, (4 * units, depth)) for depth in (16, units)]
    hidden, cell = b.input((1, units)), b.input((1, units))
    for product in [b.fully_connected(row, 4 * units, weights=weights[0], bias=False) for row in rows]:
        sums = b.add(product, b.fully_connected(hidden, 4 * units, weights=weights[1], bias=False))
        *gates, fresh = b.op_with_outputs("SPLIT", [b.constant(1), sums], [(1, units)] * 4, num_splits=4)
        keep, take, give = (b.unary("LOGISTIC", gate) for gate in gates)
        cell = b.add(b.mul(keep, cell), b.mul(take, b.unary("TANH", fresh)))
        hidden = b.mul(give, b.unary("TANH", cell))
    return b.build(hidden)


def detector(share):
    """Like a small YOLO with attention, at 640x640: split blocks, SiLU, a feature pyramid and three heads."""
    from devkit.builder import Builder

    b, side = Builder(), round(20 * share**0.5) * 32

    def conv(x, depth, size=1, stride=1):
        y = _layer(b, "CONV_2D", x, (depth, size, size, x.shape[3]), stride)
        return b.op("MUL", [y, b.op("LOGISTIC", [y], quant=(1 / 256, -128))])

    def joined(*parts):
        return b.op("CONCATENATION", parts, (*parts[0].shape[:3], sum(part.shape[3] for part in parts)), axis=3)

    def block(x, depth):
        x = conv(x, depth)
        halves = b.op_with_outputs("SPLIT", [b.constant(3), x], [(*x.shape[:3], depth // 2)] * 2, num_splits=2)
        inner = b.op("ADD", [halves[1], conv(conv(halves[1], depth // 2, 3), depth // 2, 3)], pot_scale_int16=False)
        return conv(joined(*halves, inner), depth)

    x, levels = conv(b.input((1, side, side, 3)), 16, 3, 2), []
    for depth in (32, 64, 128, 256):
        levels.append(x := block(conv(x, depth, 3, 2), depth))
    queries, keys, values = (b.reshape(conv(x, 32), (1, -1, 32)) for _ in range(3))
    mixed = b.matmul(b.softmax(b.matmul(queries, keys, adj_y=True)), values)
    tops = [b.op("ADD", [x, conv(b.reshape(mixed, (*x.shape[:3], 32)), 256)], pot_scale_int16=False)]
    for level in (levels[2], levels[1]):
        tops.append(
            block(joined(b.resize("RESIZE_NEAREST_NEIGHBOR", tops[-1], level.shape[1:3]), level), level.shape[3])
        )
    return b.build(*(_layer(b, "CONV_2D", conv(top, 64, 3), (84, 1, 1, 64), 1) for top in tops))


def _layer(b, kind, x, shape, stride):
    """With random weights and fixed scales: real results of this size would take minutes."""
    depth, fan_in = (shape[3], 9) if kind == "DEPTHWISE_CONV_2D" else (shape[0], shape[1] * shape[2] * shape[3])
    weights = b.constant(b.rng.normal(0, 32, shape).clip(-127, 127), "int8", (fan_in**-0.5 / 32, 0))
    inputs = [x, weights, b.bias(b.rng.normal(0, 0.5, depth), x, weights)]
    options = {"stride_h": stride, "stride_w": stride, "dilation_h_factor": 1, "dilation_w_factor": 1}
    options |= {"depth_multiplier": 1} if kind == "DEPTHWISE_CONV_2D" else {}
    sides = [-(-side // stride) for side in x.shape[1:3]]
    return b.op(kind, inputs, (1, *sides, depth), padding="SAME", **options)


MODELS = {model.__name__: model for model in (deep, large, transformer, lstm, detector)}


def _write(name, share, path):
    path.write_bytes(MODELS[name](share))


def _figures(source, compiled, request, verifies):
    import ethos_cp
    from ethos_cp.analysis.figures import file_figures
    from ethos_cp.formats.tflite import read
    from ethos_cp.verify import verify

    model, result = source.read_bytes(), compiled.read_bytes()
    figures = file_figures(result, ethos_cp.load_target(*TARGETS[REQUESTS[request][0]]))
    return {
        "operators": len(read(model).graph.ops),
        "model_bytes": len(model),
        "sram_bytes": figures["sram_bytes"],
        "cycles": figures["cycles"],
        "verified": verify(model, result, runs=1).ok if verifies else None,
    }


def _compile(source, request):
    target, flags = REQUESTS[request]
    names = zip(("accelerator-config", "system-config", "memory-mode"), TARGETS[target], strict=True)
    command = [sys.executable, "-m", "ethos_cp", "compile", source, f"--output-dir={source.parent}", *flags]
    process = subprocess.Popen([*command, *(f"--{flag}={name}" for flag, name in names)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"the compile of {source.name} failed for the request {request!r}")
    return {"cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1), "peak_mib": usage.ru_maxrss >> 10}


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.scale", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--requests", nargs="+", choices=REQUESTS, default=REQUESTS)
    parser.add_argument("--no-verify", action="store_true", help="simulating the large model takes the longest")
    parser.add_argument("--results", type=Path, default=Path("results/scale.csv"))
    arguments, rows = parser.parse_args(), []
    # A child's peak memory starts at its parent's, so the heavy work here is done by a worker.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as worker:
        source, compiled = Path(folder, "model.tflite"), Path(folder, "model_vela.tflite")
        for name, share in ((name, share) for name in arguments.models for share in (0.1, 1)):
            worker.submit(_write, name, share, source).result()
            for request in arguments.requests:
                row = {"model": name, "share": share, "request": request, **_compile(source, request)}
                rows.append(row | worker.submit(_figures, source, compiled, request, not arguments.no_verify).result())
                print(*(f"{key}={value}" for key, value in rows[-1].items()), flush=True)
    with arguments.results.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return int(any(row["verified"] is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
