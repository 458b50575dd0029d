"""What a hazard is."""

from dataclasses import dataclass
from enum import Enum


class Kind(Enum):
    DRIVER = "rejected by the driver"
    UNSET_REGISTER = "unset register"
    LIMIT = "beyond the hardware's limits"
    UNKNOWN_BEHAVIOUR = "unknown hardware behaviour"
    BLOCK = "illegal block"
    SHRAM = "illegal SHRAM layout"
    ALIGNMENT = "misalignment"
    OUT_OF_RANGE = "out of range"
    CONSTANT_WRITE = "write to constants"
    UNDEFINED_READ = "read of undefined bytes"
    WRONG_VALUE = "read of the wrong value"
    ABSENT_LUT = "absent lookup table"
    OVERLAP = "overlap within a command"
    MISSING_WAIT = "missing wait"
    BLOCKDEP = "BLOCKDEP too high"
    COLLISION = "live tensors collide"

    @property
    def prevents_running(self) -> bool:
        """Whether the values that the stream computes are not even defined."""
        return self in (Kind.DRIVER, Kind.UNSET_REGISTER, Kind.LIMIT, Kind.OUT_OF_RANGE)


Finding = tuple[Kind, str]


@dataclass(frozen=True)
class Hazard:
    kind: Kind
    detail: str
    step: int | None = None  # the operator's number in the compiled file
    position: int | None = None  # the command's word in that operator's stream
    subgraph: int = 0

    def __str__(self) -> str:
        operator = "" if self.step is None else f" in operator {self.step}"
        word = "" if self.position is None else f" at word {self.position}"
        subgraph = f" in subgraph {self.subgraph}" * bool(self.subgraph)
        return f"{self.kind.value}{subgraph}{operator}{word}: {self.detail}"
