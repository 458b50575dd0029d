"""What a plan decided for each layer, in words, so that two plans can be told apart."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from ethos_cp.hw.target import CACHE
from ethos_cp.ir.program import View
from ethos_cp.pipeline.build import Build
from ethos_cp.schedule.liveness import buffers_of
from ethos_cp.sim.timing import CommandTiming


def decisions_of(build: Build) -> Iterator[dict[str, str]]:
    """By the kind of decision, for each layer in running order."""
    kernels, layers = list(build.program.kernels), build.layers
    places = dict(zip(buffers_of(build.program), build.schedule.places, strict=True))
    served = list(zip(build.served, build.timing.commands, strict=True))
    transfers = [(timed.start, each) for each, timed in served if each.kind == "weights"]
    loads = Counter(each.kernel for each, _ in served if each.kind == "lut")
    work: dict[int, list[CommandTiming]] = defaultdict(list)
    for each, timed in served:
        work[each.kernel] += [timed] * (each.kind == "kernel")

    def layout(view: View) -> str:
        place = places.get(view.buffer)
        return (
            "flash"
            if not place
            else ("NHCWB16" if place.bricked else "NHWC") + " in the cache" * (place.region == CACHE)
        )

    for number, layer in enumerate(layers):
        plan, kernel, cascade = layer.plan, kernels[layer.plan.kernel], build.schedule.turns[layer.turn].kernels
        start, end = work[plan.kernel][0].start, work[plan.kernel][-1].end
        early_bytes = sum(buffer.size_bytes for buffer in plan.weight_buffers if buffer.first_turn < layer.turn)
        other_bytes = sum(each.size_bytes for at, each in transfers if start <= at < end and each.kernel != plan.kernel)
        before = layers[number - 1].origin
        yield {
            "order": f"after {before.kind} {before.op_index}" if number else "first",
            "cascade": f"in a cascade of {len(cascade)}" if len(cascade) > 1 else "alone",
            "stripes": f"{layer.stripes} stripes" if layer.stripes > 1 else "whole",
            "form": plan.form or "plain",
            "block": f"{'x'.join(map(str, layer.block))}, {plan.config.traversal_name}",
            "layout": f"{' and '.join(map(layout, kernel.inputs))} to {layout(kernel.ofm)}",
            "weights": plan.weight_mode + f" by {plan.slice_depth} channels" * (plan.slice_depth < kernel.ofm.depth),
            "prefetch": f"{early_bytes:,} bytes early, {other_bytes:,} for others meanwhile",
            "table": "keeps tables" if plan.keeps_luts else f"{loads[plan.kernel]} loads",
        }


def differences(one: Mapping[str, str], other: Mapping[str, str]) -> tuple[str, str, str]:
    """The kinds of decision that differ, and what each plan decided."""
    kinds = [kind for kind in one if one[kind] != other[kind]]
    return ", ".join(kinds) or "neighbours", "; ".join(one[k] for k in kinds), "; ".join(other[k] for k in kinds)
