"""What a whole source model computes."""

from collections.abc import Sequence
from contextlib import suppress

from ethos_cp.formats.format import Arrays, ReferenceRuns
from ethos_cp.formats.tflite.parts import self_contained
from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.reference import sandbox
from ethos_cp.formats.tflite.reference.cpu import Cpu, micro_misruns
from ethos_cp.formats.tflite.reference.sandbox import Refusal, Runtime
from ethos_cp.formats.tflite.vocabulary import listed


def run_model(data: bytes, model: TfliteFile, feeds: Sequence[Arrays], use_micro: bool | None) -> ReferenceRuns:
    use_micro = sandbox.has_micro() if use_micro is None else use_micro
    if use_micro and not any(op.kind == "WHILE" or micro_misruns(op) for op in model.all_ops):  # a loop might never end
        if any(buffer.offset > 1 for buffer in listed(model.model.buffers)):
            data = self_contained(model.model)
        with suppress(Refusal):
            outputs = sandbox.infer(Runtime.MICRO, data, model.tensors, len(model.graph.outputs), feeds)
            return ReferenceRuns(tuple(map(tuple, outputs)), Runtime.MICRO.value, use_micro)
    cpu = Cpu(model, use_micro)
    results = tuple(tuple(cpu.run_subgraph(0, feed)) for feed in feeds)
    method = f"{Runtime.LITERT.value} with TensorFlow Lite Micro's arithmetic"
    if use_micro:
        method = f"{Runtime.MICRO.value}, with {Runtime.LITERT.value} for any operator it cannot run"
    return ReferenceRuns(results, method, use_micro, tuple(sorted(cpu.stand_ins)))
