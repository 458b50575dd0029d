"""The back end of each NPU family."""

from ethos_cp.hw.target import Target
from ethos_cp.npu.backend import Backend
from ethos_cp.npu.u55.backend import u55_backend
from ethos_cp.npu.u85.backend import u85_backend
from ethos_cp.options import Options

_BACKENDS = {"u55": u55_backend, "u85": u85_backend}


def backend_for(target: Target, options: Options) -> Backend:
    return _BACKENDS[target.npu.family](target, options)
