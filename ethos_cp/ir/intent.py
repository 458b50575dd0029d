"""What a compiler means each command to read and write, so that a check can follow every byte.

Each byte of each value has a label, as if the values lay whole, one after another, in an endless memory. The constants
come first, so theirs is their address. A ring or an overlap gives many labels the same place in turn.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ethos_cp.ir.graph import Tensor


class Labels(NamedTuple):
    """Byte b of the pixel at (y, x) of a feature map has the label `first + y * stride_y + x * stride_x + b`."""

    first: int
    stride_y: int
    stride_x: int


class KernelIntent(NamedTuple):
    inputs: tuple[Labels, ...]
    output: Labels
    streams: tuple[int, ...]  # the first label of each core's weights, and then of each core's scales
    lut: int | None


class Intent(NamedTuple):
    kernels: tuple[KernelIntent, ...]  # for each kernel command, in the order of the streams
    tensors: Mapping[Tensor, int]  # the first label of each tensor in the arena plan
    names: Mapping[int, str]  # of the value that starts at each label
    lasting: tuple[Tensor, ...]  # that must be whole when an inference ends
