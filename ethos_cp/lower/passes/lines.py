"""Runs a table that is a falling line, on a small map, as a subtraction, which has nothing to load.

It comes after fusion, since a table that another kernel has taken on costs no command of its own.
"""

import math
from dataclasses import replace

from ethos_cp.ir.program import Kernel, Operation
from ethos_cp.lower.machinery.luts import fitted_line, stored_values
from ethos_cp.lower.machinery.views import is_in_order
from ethos_cp.lower.passes.fusion import byte_results, maps_values

_MOST_VALUES = 2048  # with more, loading the table matters less than how fast a pool moves them


def as_subtraction(kernel: Kernel) -> Kernel:
    ifm, ofm = kernel.ifm, kernel.ofm
    is_lone_table = maps_values(kernel) and kernel.lut and ifm.dtype == ofm.dtype and ifm.element_bytes == 1
    if not (is_lone_table and is_in_order(ifm) and is_in_order(ofm)) or math.prod(ofm.shape) > _MOST_VALUES:
        return kernel
    inputs = stored_values(ifm.dtype)[::-1]
    entries = byte_results(kernel).view(ofm.dtype)[inputs].astype(int)
    if not (line := fitted_line(-inputs, entries)):
        return kernel
    ifm, ofm = replace(ifm, zero_point=-line.input_zero_point), replace(ofm, zero_point=line.output_zero_point)
    return Kernel(Operation.SUB, ifm, ofm, kernel.origin, scalar=0, swapped=True, scale=line.scale, clamp=line.clamp)
