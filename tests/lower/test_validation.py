"""The validator of typed operators."""

from dataclasses import replace

import pytest

from devkit.builder import Builder
from ethos_cp.dialects.tflite import resolved
from ethos_cp.ir.operators import Sliding, Table
from ethos_cp.ir.validation import violations


@pytest.fixture
def conv():
    b = Builder()
    b.conv(b.input((1, 7, 8, 3)), 4, 3, stride=2, per_channel=True)
    return resolved(b.graph().ops[0])


def test_same_padding_becomes_explicit(conv):
    assert conv.typed.sliding == Sliding((2, 2), (1, 1), ((1, 1), (0, 1)))
    assert not list(violations(conv))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: replace(t, sliding=Sliding((2, 2))), "the output's side must be 3, found 4"),
        (lambda t: replace(t, sliding=Sliding((0, 2))), "must be 1 or more, found 0, 1, 3"),
        (lambda t: replace(t, rescale=t.rescale.of_channels([0, 1])), "4 channels must have 1 or 4 scales, found 2"),
        (lambda t: replace(t, rescale=replace(t.rescale, shifts=(-1,) * 4)), "shift must be 0 or more, found -1"),
        (lambda t: replace(t, rescale=replace(t.rescale, clamp=(1, 0))), "must let a value through"),
        (lambda _: Table((0,) * 256), "must be one of TABLE, found CONV_2D"),
    ],
)
def test_a_meaning_that_does_not_fit_is_found(conv, change, message):
    assert message in next(violations(replace(conv, typed=change(conv.typed))))
