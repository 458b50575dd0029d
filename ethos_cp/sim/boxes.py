"""Sets of bytes in the simulator's memory."""

from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array


class ByteBox(NamedTuple):
    """Evenly spaced runs of bytes within `start` to `end`. With no shape it is all of them."""

    start: int
    end: int
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    def of(self, memory: Array) -> Array:
        """A view of these bytes."""
        if not self.shape:
            return memory[self.start : self.end]
        return np.ndarray(self.shape, memory.dtype, memory, self.start, self.strides)
