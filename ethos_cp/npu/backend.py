"""All that the compiler knows of an NPU family."""

from dataclasses import dataclass

from ethos_cp.emit.encoder import Encoder
from ethos_cp.lower.capabilities import Capabilities
from ethos_cp.schedule.costs import CostModel, KernelConfig
from ethos_cp.schedule.neighbours import Reblock


@dataclass(frozen=True)
class Backend:
    """For one target and one set of options. Each stage defines its own part, and sees no other."""

    capabilities: Capabilities  # for lowering
    cost_model: CostModel  # for scheduling
    encoder: Encoder  # for emitting
    config_type: type[KernelConfig]  # a named tuple, whose fields a plan file stores
    reblock: Reblock
