"""Damages a sound file of each kind that we read, and gives it to whatever reads that kind."""

import io
import json
from collections.abc import Callable
from functools import cache, partial

import numpy as np

import ethos_cp
from devkit.builder import Builder
from devkit.subgraphs import accumulator, branch, loop, with_trailing_weights
from devkit.targets import target_for
from devkit.tosa import blocks
from devkit.tosa.builder import TosaBuilder
from devkit.tosa.models import one_block
from devkit.tosa.writer import write
from ethos_cp import Options
from ethos_cp.analysis.figures import target_of_file
from ethos_cp.analysis.tables import tables_of_file
from ethos_cp.formats.registry import read_compiled
from ethos_cp.simplify.driver import without_dead_ops
from ethos_cp.verify import verify

_NPUS = ("ethos-u55-128", "ethos-u85-256")
_WORDS = (0, 1, 2, 3, 4, 7, 16, 255, 256, 4096, 65535, 65536, 1 << 20, 1 << 30, (1 << 31) - 1, -(1 << 31), -1, -4)
_VAST_SHAPES = ((1, 1500, 1500, 1), (1, 1, 300_000, 2), (1, 70_000, 1, 2), (300, 4, 4, 8), (1, 1, 2, 70_000))
_QUICK = Options(solver="greedy", allow_float=True)
_BLOCKS = tuple(blocks.BLOCKS | blocks.U85_BLOCKS)

Reading = Callable[[], object]


def _one_of(rng, choices):
    return choices[rng.integers(len(choices))]


def damaged(rng, data: bytes) -> bytes:
    """Most edits replace a word that is not zero, since those are the offsets, lengths and settings."""
    words = np.frombuffer(data, np.int32, len(data) // 4).copy()
    for place in rng.choice(np.flatnonzero(words), rng.integers(1, 4)):
        flipped = int(words[place] ^ np.uint32(1 << rng.integers(32)).view(np.int32))
        words[place] = _one_of(rng, (_one_of(rng, _WORDS), flipped, flipped, _one_of(rng, words)))
    changed = words.tobytes() + data[words.nbytes :]
    return changed[: rng.integers(len(data))] if rng.random() < 0.03 else changed


@cache
def _tosa(block) -> bytes:
    return write(one_block(block, 0))


@cache
def _tflite() -> bytes:
    b = Builder()
    x = b.conv(b.input((1, 6, 6, 4)), 8, 3)
    return b.build(b.add(x, b.unary("TANH", b.max_pool(b.depthwise(x), 2, 1, "SAME"))))


@cache
def _compiled(source: bytes, npu: str, separate: bool = False):
    options = Options(solver="greedy", cop_format="COP2", separate_io_regions=separate)
    return ethos_cp.compile(source, target_for(npu), options)


def _compile(rng, source: bytes) -> Reading:
    return partial(ethos_cp.compile, source, target_for(_one_of(rng, _NPUS)), _QUICK)


def _judge(source: bytes, compiled: bytes) -> None:
    """As `ethos-cp verify` and `ethos-cp inspect` do."""
    verify(source, compiled, runs=1)
    tables_of_file(compiled, target_of_file(read_compiled(compiled)))


def tosa_file(rng) -> Reading:
    return _compile(rng, damaged(rng, _tosa(_one_of(rng, _BLOCKS))))


def vast_tosa_file(rng) -> Reading:
    """It is sound, but small for the work that it describes."""
    b = TosaBuilder("int8", rng.integers(1 << 62))
    result = _one_of(rng, _BLOCKS)(b, b.input(_one_of(rng, _VAST_SHAPES)))
    return _compile(rng, write(without_dead_ops(b.graph(result))))


def tflite_file(rng) -> Reading:
    """With subgraphs, or with weights after the flatbuffer."""
    models = accumulator(), branch(), loop(), with_trailing_weights(_tflite())
    return _compile(rng, damaged(rng, _one_of(rng, models)))


def compiled_tflite_file(rng) -> Reading:
    return partial(_judge, _tflite(), damaged(rng, _compiled(_tflite(), _one_of(rng, _NPUS)).model))


def command_stream(rng) -> Reading:
    """In a raw archive, whose checksums are made good again."""
    source = _tosa(_one_of(rng, _BLOCKS))
    arrays = dict(np.load(io.BytesIO(_compiled(source, _NPUS[1]).model)))
    for name in ("cmd_data", "weight_data")[: rng.integers(1, 3)]:
        arrays[name] = np.array(damaged(rng, arrays[name].tobytes() + b"\1\0\0\0")[: arrays[name].nbytes])
    return partial(_judge, source, _archive(arrays))


def raw_archive(rng) -> Reading:
    source = _tosa(blocks.add_or_sub)
    archive = _compiled(source, _one_of(rng, _NPUS), bool(rng.integers(2))).model
    arrays = dict(np.load(io.BytesIO(archive)))
    name, word = _one_of(rng, list(arrays)), _one_of(rng, (*_WORDS, 1 << 40, 0.5, np.nan, "text"))
    shape = _one_of(rng, (*[arrays[name].shape] * 4, (), (0,), (3,), (2, 2)))
    arrays[name] = np.full(shape, word)
    return partial(_judge, source, damaged(rng, archive) if rng.random() < 0.2 else _archive(arrays))


def _archive(arrays) -> bytes:
    np.savez(archive := io.BytesIO(), **arrays)
    return archive.getvalue()


def plan_file(rng) -> Reading:
    source = _one_of(rng, (_tflite(), _tosa(blocks.conv2d)))
    plan = json.loads(_compiled(source, _one_of(rng, _NPUS)).plan_json)
    holder, key = _one_of(rng, list(_places({name: part for name, part in plan.items() if name != "tables"})))
    holder[key] = _one_of(rng, (*_WORDS, 1 << 70, 0.5, None, True, "", "packed 0 0", [], {}))
    return partial(ethos_cp.rebuild, source, json.dumps(plan).encode())


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


KINDS = (tosa_file, tflite_file, compiled_tflite_file, command_stream, raw_archive, plan_file)
VAST_ONE_IN = 97  # seeds


def reading_of(seed: int) -> tuple[str, Reading]:
    """The kind of file, and a call that must return, or raise `InputError` or `UnmetRequestError`."""
    kind = KINDS[seed % len(KINDS)] if seed % VAST_ONE_IN else vast_tosa_file
    return kind.__name__, kind(np.random.default_rng(seed))
