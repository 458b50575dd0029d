"""Every NPU that can be named."""

from collections.abc import Mapping

from ethos_cp.hw.npu import Npu
from ethos_cp.hw.u55 import npus as u55
from ethos_cp.hw.u85 import npus as u85

NPUS: Mapping[str, Npu] = {npu.name: npu for npu in (*u55.ROWS, *u85.ROWS)}
