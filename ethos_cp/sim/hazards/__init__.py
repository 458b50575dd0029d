"""Finds, without computing a value, every reason why hardware might not do what a compiled model says."""

from collections.abc import Iterator
from itertools import islice

from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.ir.intent import Intent
from ethos_cp.sim.hazards import arena
from ethos_cp.sim.hazards.kinds import Hazard, Kind
from ethos_cp.sim.layout import Layout
from ethos_cp.sim.u55.hazards.contents import check_contents
from ethos_cp.sim.u55.hazards.stream import Ledger, check_call

__all__ = ["MOST_HAZARDS", "Hazard", "Kind", "find_hazards"]

MOST_HAZARDS = 1000


def find_hazards(image: Image, strict: bool = False, intent: Intent | None = None) -> tuple[Hazard, ...]:
    """In the order of execution. The search stops at `MOST_HAZARDS`.

    `strict` adds the rules that our own files keep and Vela's do not: above all, that only declared tensors survive
    from one `ethos-u` operator to the next. With the compiler's `intent`, each read must also find the bytes meant.
    """
    layout = Layout(image, strict)
    found = tuple(islice(_hazards(layout), MOST_HAZARDS))
    return found if found or intent is None else tuple(islice(check_contents(layout, intent), MOST_HAZARDS))


def _hazards(layout: Layout) -> Iterator[Hazard]:
    ledger = Ledger(layout)
    yield from (Hazard(*finding) for finding in arena.check_ends(layout))
    for number, moment in enumerate(layout.moments()):
        yield from (Hazard(*finding, number) for finding in arena.check_step(layout, moment))
        if isinstance(moment.step, NpuCall):
            for finding, position in check_call(ledger, moment.step, moment):
                yield Hazard(*finding, number, position)
