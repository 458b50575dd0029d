"""Faults in a plan that break no rule of the hardware, and that only following each byte finds without running."""

import pytest

from devkit.builder import Builder
from devkit.targets import target_for
from ethos_cp import InternalError, Options
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.goals import meet_goal


def planned(model, **options):
    compiler = Compiler(model, target_for(), Options(**options))
    return compiler, meet_goal(compiler)


def refusal(compiler, built, **changes):
    with pytest.raises(InternalError, match="read of the wrong value") as error:
        compiler.build(built.program, built.schedule._replace(**changes), 0, built.proof, compiler.options)
    return str(error.value)


def chain(*depths, kernel=3):
    b = Builder(seed=1)
    x = b.input((1, 24, 8, 4))
    for depth in depths:
        x = b.conv(x, depth, kernel)
    return b.build(x)


def residual():
    """The first result waits in its ring for the sum, longer than any one window needs it."""
    b = Builder(seed=1)
    x = b.conv(b.input((1, 24, 8, 4)), 32, 1)
    return b.build(b.conv(b.add(x, b.conv(b.conv(b.conv(x, 16, 3), 16, 3), 32, 3)), 4, 1))


def test_a_ring_that_is_one_row_short():
    compiler, built = planned(residual(), optimise="Size", disable=("overlap",))
    longest = max(place.ring_rows or 0 for place in built.schedule.places)
    places = tuple(
        p._replace(ring_rows=p.ring_rows - 1) if p.ring_rows == longest else p for p in built.schedule.places
    )
    assert "should hold byte 0 of" in refusal(compiler, built, places=places)


def test_a_value_that_is_overwritten_before_its_last_reader():
    b = Builder(seed=1)
    first = b.conv(b.input((1, 4, 4, 16)), 16, 1)
    compiler, built = planned(
        b.build(b.add(first, b.conv(b.conv(first, 16, 1), 16, 1))), disable=("in-place", "overlap")
    )
    *ports, kept, _, last = built.schedule.places
    places = (*ports, kept, built.schedule.places[-2], last._replace(address=kept.address))
    assert f"should hold byte 0 of '{first.name}', but holds byte 0 of 'conv" in refusal(compiler, built, places=places)


def test_weights_that_another_layers_replace_too_soon():
    compiler, built = planned(chain(16, 16, 16), arena_cache_size=60_000)
    first, second, third = built.schedule.turns
    (victim, *_), (plan,) = second.kernels[0].weight_buffers, third.kernels
    moved = plan._replace(
        weight_buffers=tuple(each._replace(address=victim.address, first_turn=0) for each in plan.weight_buffers)
    )
    # With so much idle time, every transfer is sent during the first layer.
    first = first._replace(kernels=tuple(each._replace(idle_cycles=10**6) for each in first.kernels))
    turns = (first, second, third._replace(kernels=(moved,)))
    assert "the weights or scales should hold" in refusal(compiler, built, turns=turns)


def test_a_preserved_input_that_is_overwritten():
    _, built = planned(chain(4, 4), optimise="Size")
    compiler, _ = planned(chain(4, 4), optimise="Size", preserve_inputs=True)
    assert "the tensor 'input" in refusal(compiler, built)
