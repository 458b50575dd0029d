"""The simulator of each NPU family."""

from contextlib import suppress

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import Npu
from ethos_cp.ir.image import Image
from ethos_cp.sim.payload import unwrap
from ethos_cp.sim.simulator import Simulator
from ethos_cp.sim.u55.family import U55
from ethos_cp.sim.u85.family import U85

_SIMULATORS: dict[str, Simulator] = {"u55": Simulator(U55), "u85": Simulator(U85)}


def simulator_of(npu: Npu) -> Simulator:
    return _SIMULATORS[npu.family]


def simulator_for(image: Image) -> Simulator:
    """By the NPU that the streams name. If none does, any simulator will say what is wrong with them."""
    for call in image.calls:
        with suppress(InputError):
            return simulator_of(unwrap(call.payload).npu)
    return next(iter(_SIMULATORS.values()))
