"""What a whole source model computes."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from ethos_cp.formats import sandbox
from ethos_cp.formats.format import Arrays, ReferenceRuns
from ethos_cp.formats.sandbox import Refusal, Runtime
from ethos_cp.formats.tflite.parts import self_contained
from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.reference.cpu import Cpu, micro_misruns
from ethos_cp.formats.tflite.vocabulary import listed


def run_model(
    data: bytes, model: TfliteFile, inferences: Sequence[tuple[int, Arrays]], use_micro: bool | None
) -> ReferenceRuns:
    use_micro = sandbox.has_micro() if use_micro is None else use_micro
    # Micro's Python interface runs only the first subgraph, and a loop might never end.
    is_plain = not any(entry for entry, _ in inferences) and not any(op.kind == "WHILE" for op in model.all_ops)
    if use_micro and is_plain and not any(map(micro_misruns, model.all_ops)):
        feeds, tensors = [feed for _, feed in inferences], list(chain.from_iterable(model.tensor_lists))
        if any(buffer.offset > 1 for buffer in listed(model.model.buffers)):
            data = self_contained(model.model)
        with suppress(Refusal):
            outputs = sandbox.infer(Runtime.MICRO, data, tensors, len(model.graph.outputs), feeds)
            return ReferenceRuns(tuple(map(tuple, outputs)), Runtime.MICRO.value, use_micro)
    cpu = Cpu(model, use_micro)
    results = tuple(tuple(cpu.run_subgraph(*inference)) for inference in inferences)
    method = f"{Runtime.LITERT.value} with TensorFlow Lite Micro's arithmetic"
    if use_micro:
        method = f"{Runtime.MICRO.value}, with {Runtime.LITERT.value} for any operator it cannot run"
    return ReferenceRuns(results, method, use_micro, tuple(sorted(cpu.stand_ins)))
