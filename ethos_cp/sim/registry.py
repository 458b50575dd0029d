"""The simulator of each NPU family."""

from contextlib import suppress

from ethos_cp.errors import InputError
from ethos_cp.ir.image import Image
from ethos_cp.sim.payload import unwrap
from ethos_cp.sim.simulator import Simulator
from ethos_cp.sim.u55.simulator import U55Simulator

_SIMULATORS: dict[str, Simulator] = {"u55": U55Simulator()}


def simulator_for(image: Image) -> Simulator:
    """By the NPU that the streams name. If none does, any simulator will say what is wrong with them."""
    for call in image.calls:
        with suppress(InputError):
            return _SIMULATORS[unwrap(call.payload).npu.family]
    return next(iter(_SIMULATORS.values()))
