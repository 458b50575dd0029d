"""MAX_POOL_2D and AVERAGE_POOL_2D. Like the reference kernels, they work on stored values and never rescale."""

from ethos_cp.ir.graph import Op
from ethos_cp.ir.program import Operation, Rounding, Scale, View
from ethos_cp.lower.builder import Builder
from ethos_cp.lower.ranges import MAX_PADDED_AVERAGE_SIDE, MAX_POOL_ROWS
from ethos_cp.lower.rules import FUSED_ACTIVATION, SAME_TYPE, Limit, Rule, fused_activation, same
from ethos_cp.lower.scaling import activation_range, average_scale
from ethos_cp.lower.sliding import IMAGE_LIMITS, Axis, axes_of, images, lying_down, slide, window_of
from ethos_cp.lower.views import raw

_MAX_WIDE_AVERAGE = 32767  # beyond this, the reciprocal's excess could round an int16 average the wrong way


def _lower(op: Op, build: Builder) -> None:
    clamp = activation_range(fused_activation(op), op.outputs[0])
    is_average = op.kind == "AVERAGE_POOL_2D"

    def emit(ifm: View, ofm: View, y: Axis, x: Axis) -> None:
        y, x = y.trimmed()[1], x.trimmed()[1]
        if y.span > MAX_POOL_ROWS:
            ifm, ofm, y, x = lying_down(ifm, ofm, y, x) or (ifm, ofm, y, x)
        window, count = window_of(y, x), y.taps * x.taps
        if not is_average:
            build.add(Operation.MAX_POOL, ifm, ofm, window=window, clamp=clamp)
            return
        scale = None if y.is_padded or x.is_padded else average_scale(count) if count > 1 else Scale()
        build.add(Operation.AVERAGE_POOL, ifm, ofm, window=window, clamp=clamp, scale=scale, rounding=Rounding.NATURAL)

    y, x = (axis.trimmed()[1] for axis in axes_of(op, (op.options["filter_height"], op.options["filter_width"])))
    cut_edges = is_average and (y.is_padded or x.is_padded) and max(y.taps, x.taps) > MAX_PADDED_AVERAGE_SIDE
    for ifm, ofm, image_y in images(raw(build.view(op.operands[0])), raw(build.view(op.outputs[0])), y):
        slide(build, ifm, ofm, image_y, x, emit, cut_edges)


def _wide_average(op: Op) -> int | None:
    area = int(op.options["filter_height"] * op.options["filter_width"])
    return area if op.outputs[0].dtype == "int16" and area > _MAX_WIDE_AVERAGE else None


_LIMITS = (
    *IMAGE_LIMITS,
    SAME_TYPE,
    same("input and output depths", lambda op: (op.operands[0].shape[3], op.outputs[0].shape[3]), "convert it again"),
    FUSED_ACTIVATION,
)
_WIDE_AVERAGE = Limit(f"an int16 window's area must be at most {_MAX_WIDE_AVERAGE}", _wide_average, "use MEAN")
RULES = (
    Rule(("MAX_POOL_2D",), _lower, _LIMITS, note="Any stride and batch."),
    Rule(("AVERAGE_POOL_2D",), _lower, (*_LIMITS, _WIDE_AVERAGE), note="Any stride, padding and batch."),
)
