"""The coarse estimate only draws up a shortlist, so it must not lose the block that full costing would choose."""

from itertools import product

import pytest

from devkit.builder import Builder
from devkit.lowering import lowered
from devkit.targets import NPUS, target_for
from ethos_cp.hw.target import ARENA, CONSTANTS
from ethos_cp.npu.registry import backend_for
from ethos_cp.options import Options
from ethos_cp.schedule.costs import CommandSetting, Storage


def kernels():
    b = Builder("int8", seed=1)
    x = b.conv(b.input((1, 48, 40, 3)), 24, 3, stride=2)
    y = b.conv(b.depthwise(b.conv(x, 96, 1), 3), 24, 1)
    z = b.conv(b.max_pool(b.add(x, y), 2, 2), 64, 3)
    return list(lowered(b.graph(z)).kernels)


@pytest.mark.parametrize("npu", NPUS)
def test_the_shortlist_holds_a_block_nearly_as_fast_as_any(npu):
    short, full = (backend_for(target_for(npu), Options(block_config_limit=n)).cost_model for n in (None, 0))
    ratios = []
    for kernel, bricked, region in product(kernels(), (False, True), (CONSTANTS, ARENA)):
        for rows in (kernel.ofm.height, 2):
            setting = CommandSetting(rows, (Storage(ARENA, bricked),) * len(kernel.views), region)
            few, every = (model.costs_of(kernel).best(setting) for model in (short, full))
            assert len(few) <= 3 and set(few) <= set(every)
            ratios.append(min(cost.cycles for cost in few) / min(cost.cycles for cost in every))
    assert max(ratios) < 1.1
    assert sum(ratios) / len(ratios) < 1.01
