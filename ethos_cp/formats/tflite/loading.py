"""What the runtime and the driver ask of the file itself."""

from collections.abc import Iterator

import numpy as np

from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.vocabulary import CUSTOM_OPTIONS, NPU_CUSTOM_CODE
from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.sim.findings import Hazard, Kind

_DRIVER_PAYLOAD = 1  # the only value of an ethos-u operator's options that the runtime accepts


def check_container(data: bytes, model: TfliteFile) -> Iterator[Hazard]:
    start = np.frombuffer(data, np.uint8).ctypes.data
    for number, op in ((number, op) for number, graph in enumerate(model.subgraphs) for op in graph.ops):
        if op.custom_code != NPU_CUSTOM_CODE:
            continue
        if bytes(op.options.get(CUSTOM_OPTIONS) or b"")[:1] != bytes([_DRIVER_PAYLOAD]):
            yield Hazard(Kind.DRIVER, "its options are not the integer 1", op.index, subgraph=number)
        for tensor in op.operands[:2]:
            # The reader's arrays are views of the file's bytes.
            if (
                tensor.data is not None
                and tensor.size
                and (offset := tensor.data.ctypes.data - start) % ALIGNMENT_BYTES
            ):
                detail = f"'{tensor.name}' is at byte {offset} of the file, no multiple of 16"
                yield Hazard(Kind.DRIVER, detail, op.index, subgraph=number)
