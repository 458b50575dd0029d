"""Keeps the reference runtimes in a child process, since they abort on some models."""

import atexit
import contextlib
import importlib.util
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from enum import Enum
from functools import cache
from pathlib import Path

from ethos_cp.ir.graph import Array, Tensor


class Runtime(Enum):
    MICRO = "TensorFlow Lite Micro"
    LITERT = "LiteRT's reference kernels"
    TOSA = "the TOSA reference model"


class Refusal(Exception):
    """A runtime could not run a model."""


def has_micro() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def has_tosa() -> bool:
    return importlib.util.find_spec("tosa_reference_model") is not None


def infer(
    runtime: Runtime,
    model: bytes,
    tensors: Sequence[Tensor],
    outputs: int,
    runs: Sequence[Sequence[Array]],
    stateless: bool = False,
) -> list[list[Array]]:
    """The outputs of successive runs. A `stateless` model stays loaded for the next request."""
    # Kernels keep several words for each channel, and some want scratch space with wider elements than their output.
    arena_bytes = (1 << 20) + sum(1024 + (16 if tensor.data is None else 2) * tensor.size for tensor in tensors)
    reply = _child(os.getpid()).ask(((runtime.name, model, min(arena_bytes, 1 << 30), outputs), runs, stateless))
    if isinstance(reply, str):
        raise Refusal(reply)
    return reply


class _Child:
    """Started on first use, and again after a crash."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def ask(self, request: object) -> list[list[Array]] | str:
        with self._lock:
            self._process = process = self._process or _start()
            assert process.stdin and process.stdout
            try:
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                reply: list[list[Array]] | str = pickle.load(process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                self._stop()
                return "it aborted"
            except BaseException:  # an interrupt would leave this reply for the next request
                self._stop()
                raise
            return reply

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()


def _start() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=os.environ | settings)


@cache
def _child(process_id: int) -> _Child:
    """One for each process, so that a forked caller does not share its parent's."""
    return _Child()
