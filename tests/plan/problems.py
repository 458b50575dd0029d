"""Small random problems, and their optimum by exhaustive search."""

import random
from itertools import product

from ethos_cp.options import Options
from ethos_cp.plan.problem import Limits, LutSpec, Mode, Overlap, Problem, Step, StorageChoice, Value
from ethos_cp.plan.search import Search

UNIT = 16


def chain_problem(luts):
    """One trivial step for each table."""
    steps = tuple(Step(f"step{index}", lut) for index, lut in enumerate(luts))
    modes = tuple(Mode(index, index, 1, 0, uses_lut=True) for index in range(len(steps)))
    return Problem(steps, (), modes)


def random_problem(seed):
    """A chain with a skip connection, in which value i + 1 is the result of step i."""
    rng = random.Random(seed)
    count = rng.randint(2, 4)
    skipped = rng.randrange(count)
    luts = [LutSpec(0, 1, 7), LutSpec(1, 1, 7), LutSpec(2, 2, 11)]
    barrier = rng.randrange(3 * count)  # so one problem in three has one
    steps = tuple(
        Step(f"step{i}", is_barrier=True) if i == barrier else Step(f"step{i}", rng.choice([None, *luts]))
        for i in range(count)
    )
    values = []
    for index in range(count + 1):
        size = rng.randint(1, 3) * UNIT
        storages = rng.choice(
            [
                (StorageChoice(size),),
                (StorageChoice(size), StorageChoice(size + UNIT)),
                (StorageChoice(size, spilled=True), StorageChoice(size)),
            ]
        )
        last = count - 1 if index == skipped else min(index, count - 1)
        values.append(Value(f"value{index}", max(index - 1, 0), last, storages if index else (StorageChoice(size),)))
    modes = []
    cascades = [i for i in range(count - 1) if i + 1 != skipped and barrier not in (i, i + 1)]
    for first, last in [(i, i) for i in range(count)] + [(i, i + 1) for i in cascades]:
        touched = sorted({first, last + 1} | ({skipped} if last == count - 1 else set()))
        for storages in product(*(range(len(values[index].storages)) for index in touched)):
            for _ in range(rng.randint(1, 2) if first == last else rng.randint(0, 1)):
                modes.append(_random_mode(rng, steps, values, first, last, dict(zip(touched, storages, strict=True))))
    return Problem(steps, tuple(values), tuple(modes), transfer_rate=(2, 1), lut_slots=2, lut_clash_cycles=2)


def _random_mode(rng, steps, values, first, last, storages):
    rings = ((last, UNIT),) if first < last else ()
    on_npu = not steps[first].is_barrier
    preloads = (rng.randint(1, 2) * UNIT,) * rng.randint(0, on_npu)
    scratch = (UNIT,) * (on_npu and rng.random() < 0.25)
    memory = sum(preloads) + sum(scratch) + sum(size for _, size in rings)
    for index, value in enumerate(values):
        if value.first <= last and value.last >= first and index not in dict(rings):
            memory += value.storages[storages.get(index, 0)].budget_bytes
    source, target = (values[index].storages[storages[index]].budget_bytes for index in (first, last + 1))
    overlap = None
    may_overlap = on_npu and source and target and values[first].last <= last
    if may_overlap and source == target and first == last and rng.random() < 0.5:
        overlap = Overlap(first, last + 1, source, source, in_place=True)
        memory -= source
    elif may_overlap and rng.random() < 0.5:
        # Only downwards, which makes some selections that fit in bytes impossible to place.
        overlap = Overlap(first, last + 1, UNIT, source)
        memory -= source + target - min(max(UNIT + source, target), source + target)
    return Mode(
        first,
        last,
        cycles=rng.randint(10, 40) * (last - first + 1) + 15 * bool(overlap) - 8 * len(preloads) - 6 * len(scratch),
        memory_bytes=memory,
        storages=tuple(storages.items()),
        rings=rings,
        preloads=preloads,
        scratch=scratch,
        overlap=overlap,
        preload_cycles=sum(preloads) // 2,
        idle_cycles=rng.randint(0, 12) * on_npu,
        flash_bytes=rng.randint(1, 9),
        uses_lut=first == last and steps[first].lut is not None,
        wipes_luts=first < last or (steps[first].lut is None and rng.random() < 0.5),
    )


def brute_force(problem, cap_bytes, flash_bytes=None):
    """The fewest cycles of any plan that can be placed, or None."""
    found = []
    for path in _paths(problem, 0):
        storages = dict(pair for mode in path for pair in mode.storages)
        if any(storages[index] != storage for mode in path for index, storage in mode.storages):
            continue
        if flash_bytes is not None and sum(mode.flash_bytes for mode in path) > flash_bytes:
            continue
        free_bytes = [cap_bytes - _live_bytes(problem, mode, storages) for mode in path]
        if min(free_bytes) >= 0:
            cycles = sum(mode.cycles for mode in path) + _waits(problem, path, free_bytes) + _lut_cycles(problem, path)
            found.append((cycles, len(found), path, storages))
    return next(
        (cycles for cycles, _, path, storages in sorted(found) if _fits(problem, path, storages, cap_bytes)), None
    )


def _paths(problem, step):
    if step == len(problem.steps):
        yield ()
    for mode in problem.modes:
        if mode.first == step:
            yield from ((mode, *rest) for rest in _paths(problem, mode.last + 1))


def _live_bytes(problem, mode, storages):
    bystanders = [
        value.storages[storages[index]].budget_bytes - value.storages[0].budget_bytes
        for index, value in enumerate(problem.values)
        if value.first < mode.first and value.last > mode.last and index not in dict(mode.storages)
    ]
    return mode.memory_bytes + sum(bystanders)


def _waits(problem, path, free_bytes):
    """Tries every amount that each mode could leave prefetched."""
    best = {0: 0}
    for turn, mode in enumerate(path):
        free_at = [
            free_bytes for earlier, free_bytes in zip(path[:turn], free_bytes, strict=False) for _ in earlier.steps
        ]
        fits = [sum(mode.preloads) <= free for free in free_at[-2:]]
        most = 0 if not turn or not fits[-1] else mode.preload_cycles if all(fits) else path[turn - 1].idle_cycles
        after = {}
        for prefetched_cycles, waited in best.items():
            for hidden_cycles in range(min(prefetched_cycles, mode.preload_cycles, most) + 1):
                for left in range(min(prefetched_cycles - hidden_cycles + mode.idle_cycles, free_bytes[turn] // 2) + 1):
                    after[left] = min(after.get(left, 1 << 30), waited + mode.preload_cycles - hidden_cycles)
        best = {0: min(after.values())} if problem.steps[mode.first].is_barrier else after
    return min(best.values())


def _lut_cycles(problem, path):
    """Tries every slot for every use."""
    best = {((None,) * problem.lut_slots, ()): 0}
    for mode in path:
        lut, after = problem.steps[mode.first].lut, {}
        for (slots, busy), cycles in best.items():
            if not mode.uses_lut:
                wipes = mode.wipes_luts or problem.steps[mode.first].is_barrier
                moves = [(((None,) * len(slots) if wipes else slots, ()), 0)]
            else:
                moves = []
                for start in range(0, len(slots), lut.slots):
                    span = tuple(range(start, start + lut.slots))
                    held = all(slots[slot] == lut for slot in span)
                    price = lut.load_cycles + problem.lut_clash_cycles * bool(set(span) & set(busy))
                    filled = tuple(lut if slot in span else other for slot, other in enumerate(slots))
                    moves.append(((filled, span), 0 if held else price))
            for state, price in moves:
                after[state] = min(after.get(state, 1 << 30), cycles + price)
        best = after
    return min(best.values())


def _fits(problem, path, storages, cap_bytes):
    turn_of = [turn for turn, mode in enumerate(path) for _ in mode.steps]
    rings = dict(ring for mode in path for ring in mode.rings)
    boxes = [
        (
            index,
            rings.get(index) or value.storages[storages[index]].budget_bytes,
            turn_of[value.first],
            turn_of[value.last],
        )
        for index, value in enumerate(problem.values)
    ]
    boxes += [(None, size, turn, turn) for turn, mode in enumerate(path) for size in (*mode.preloads, *mode.scratch)]
    boxes = sorted((box for box in boxes if box[1]), key=lambda box: box[2])
    leads = {(m.overlap.target, m.overlap.source): m.overlap.below_bytes for m in path if m.overlap}

    in_place = {frozenset((m.overlap.target, m.overlap.source)) for m in path if m.overlap and m.overlap.in_place}

    def clear(one, at, other, other_at):
        if one[2] > other[3] or other[2] > one[3]:
            return True
        if at == other_at and frozenset((one[0], other[0])) in in_place:
            return True
        below, above = leads.get((one[0], other[0]), one[1]), leads.get((other[0], one[0]), other[1])
        return at + below <= other_at or other_at + above <= at

    def place(addresses):
        if len(addresses) == len(boxes):
            return True
        box = boxes[len(addresses)]
        return any(
            all(clear(box, at, *placed) for placed in zip(boxes, addresses, strict=False)) and place([*addresses, at])
            for at in range(0, cap_bytes - box[1] + 1, UNIT)
        )

    return place([])


def fastest(problem, cap_bytes, flash_bytes=None, **request):
    return Search(problem, Options(**request)).fastest(Limits(cap_bytes, flash_bytes))


def sliding_problem():
    """Each step may write one unit below its input. Two such steps in a row slide out of three units."""
    values = tuple(Value(f"v{i}", max(i - 1, 0), min(i, 1), (StorageChoice(2 * UNIT),)) for i in range(3))
    modes = []
    for step in range(2):
        storages = ((step, 0), (step + 1, 0))
        modes.append(Mode(step, step, 10, 3 * UNIT, storages, overlap=Overlap(step, step + 1, UNIT, 2 * UNIT)))
        modes.append(Mode(step, step, 20 + step, 3 * UNIT, storages, overlap=Overlap(step, step + 1, 2 * UNIT, UNIT)))
    return Problem((Step("a"), Step("b")), values, tuple(modes))


def prefetching_problem(streamed_cycles):
    """The second step's weights can arrive during the first, or be streamed."""
    values = Value("a", 0, 0, (StorageChoice(2 * UNIT),)), Value("b", 0, 1, (StorageChoice(2 * UNIT),))
    sliding = Overlap(0, 1, UNIT, UNIT)
    first = Mode(0, 0, 100, 3 * UNIT, ((0, 0), (1, 0)), overlap=sliding, idle_cycles=100)
    resident = Mode(1, 1, 10, 4 * UNIT, ((1, 0),), preloads=(2 * UNIT,), preload_cycles=30)
    streamed = Mode(1, 1, streamed_cycles, 2 * UNIT, ((1, 0),))
    return Problem((Step("a"), Step("b")), values, (first, resident, streamed))
