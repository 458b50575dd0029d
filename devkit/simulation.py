"""Short ways to the simulator of whichever NPU a file is for."""

from ethos_cp.sim.payload import unwrap
from ethos_cp.sim.registry import simulator_for, simulator_of


def decode(payload):
    return simulator_of(unwrap(payload).npu).family.decode(payload)


def find_hazards(image, strict=False, intent=None):
    return simulator_for(image).hazards(image, strict, intent)


def machine_for(image, run_on_cpu, strict=False):
    return simulator_for(image).machine(image, run_on_cpu, strict)


def traits_of(image):
    return set().union(*simulator_for(image).traits(image))
