"""Finds, without computing a value, every reason why hardware might not do what a compiled model says."""

from collections.abc import Iterator
from itertools import islice

from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.ir.intent import Intent
from ethos_cp.sim.family import AnyFamily
from ethos_cp.sim.findings import Hazard
from ethos_cp.sim.hazards import arena
from ethos_cp.sim.hazards.contents import check_contents
from ethos_cp.sim.hazards.stream import Ledger, check_call
from ethos_cp.sim.memory_map import MemoryMap
from ethos_cp.sim.moments import trace

MOST_HAZARDS = 1000


def find_hazards(
    family: AnyFamily, image: Image, strict: bool = False, intent: Intent | None = None
) -> tuple[Hazard, ...]:
    """The search stops at `MOST_HAZARDS`."""
    memory_map = MemoryMap(image, strict)
    found = tuple(islice(_hazards(family, memory_map), MOST_HAZARDS))
    return found if found or intent is None else tuple(islice(check_contents(family, memory_map, intent), MOST_HAZARDS))


def _hazards(family: AnyFamily, memory_map: MemoryMap) -> Iterator[Hazard]:
    ledger = Ledger(memory_map)
    yield from (Hazard(*finding) for finding in arena.check_places(memory_map))
    for entry in memory_map.image.entries:
        yield from (Hazard(*finding, subgraph=entry) for finding in arena.check_start(memory_map, entry))
        for moment, (number, subgraph) in trace(memory_map, entry):
            yield from (Hazard(*finding, number, None, subgraph) for finding in arena.check_step(memory_map, moment))
            if isinstance(moment.step, NpuCall):
                for finding, position in check_call(family, ledger, moment.step, moment):
                    yield Hazard(*finding, number, position, subgraph)
