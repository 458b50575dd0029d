"""Runs models in TensorFlow Lite Micro, LiteRT or the TOSA reference model, for the parent process in sandbox.py.

It is a script that imports nothing of ethos-cp, so that it starts quickly.
"""

import os
import pickle
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

Infer = Callable[[Sequence[Any]], list[Any]]


def _micro(model: bytes, arena_bytes: int, outputs: int) -> Infer:
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena_bytes)

    def infer(inputs: Sequence[Any]) -> list[Any]:
        for number, value in enumerate(inputs):
            interpreter.set_input(value, number)
        interpreter.invoke()
        return [interpreter.get_output(number).copy() for number in range(outputs)]

    return infer


def _litert(model: bytes, arena_bytes: int, outputs: int) -> Infer:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    sources = [detail["index"] for detail in interpreter.get_input_details()]
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def infer(inputs: Sequence[Any]) -> list[Any]:
        for index, value in zip(sources, inputs, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return infer


def _tosa(model: bytes, arena_bytes: int, outputs: int) -> Infer:
    import tosa_reference_model as reference

    def infer(inputs: Sequence[Any]) -> list[Any]:
        results, status = reference.run(model, list(inputs))
        if status != reference.GraphStatus.TOSA_VALID:
            raise ValueError(f"it ends with {status.name}")
        return list(results)

    return infer


def _load(runtime: str, model: bytes, arena_bytes: int, outputs: int) -> Infer:
    return {"MICRO": _micro, "LITERT": _litert, "TOSA": _tosa}[runtime](model, arena_bytes, outputs)


def serve() -> None:
    """Answers each request with a list of results, or with the reason why there are none."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the runtimes print
    load_once = lru_cache(maxsize=256)(_load)
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        description, runs, stateless = pickle.load(requests)
        reply: list[list[Any]] | str
        try:
            infer = (load_once if stateless else _load)(*description)
            reply = [infer(inputs) for inputs in runs]
        except Exception as error:  # whatever a runtime raises is its refusal
            reply = " ".join(str(error).split()) or type(error).__name__
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
