"""Small random problems, and their optimum by exhaustive search."""

import random
from itertools import product

from ethos_cp.plan.problem import Home, Option, Overlap, Problem, Step, Table, Value

UNIT = 16


def chain_problem(tables):
    """One trivial step for each table."""
    steps = tuple(Step(f"step{index}", table) for index, table in enumerate(tables))
    options = tuple(Option(index, index, 1, 0, uses_table=True) for index in range(len(steps)))
    return Problem(steps, (), options)


def random_problem(seed):
    """A chain with a skip connection, in which value i + 1 is the result of step i."""
    rng = random.Random(seed)
    count = rng.randint(2, 4)
    skipped = rng.randrange(count)
    tables = [Table(0, 1, 7), Table(1, 1, 7), Table(2, 2, 11)]
    steps = tuple(Step(f"step{i}", rng.choice([None, *tables])) for i in range(count))
    values = []
    for index in range(count + 1):
        size = rng.randint(1, 3) * UNIT
        homes = rng.choice([(Home(size),), (Home(size), Home(size + UNIT)), (Home(size, spilled=True), Home(size))])
        last = count - 1 if index == skipped else min(index, count - 1)
        values.append(Value(f"value{index}", max(index - 1, 0), last, homes if index else (Home(size),)))
    options = []
    for first, last in [(i, i) for i in range(count)] + [(i, i + 1) for i in range(count - 1) if i + 1 != skipped]:
        touched = sorted({first, last + 1} | ({skipped} if last == count - 1 else set()))
        for homes in product(*(range(len(values[index].homes)) for index in touched)):
            for _ in range(rng.randint(1, 2) if first == last else rng.randint(0, 1)):
                options.append(_random_option(rng, steps, values, first, last, dict(zip(touched, homes, strict=True))))
    return Problem(steps, tuple(values), tuple(options), transfer_rate=(2, 1), table_slots=2, table_clash_cycles=2)


def _random_option(rng, steps, values, first, last, homes):
    rings = ((last, UNIT),) if first < last else ()
    preloads = (rng.randint(1, 2) * UNIT,) * rng.randint(0, 1)
    memory = sum(preloads) + sum(size for _, size in rings)
    for index, value in enumerate(values):
        if value.first <= last and value.last >= first and index not in dict(rings):
            memory += value.homes[homes.get(index, 0)].budget_bytes
    source, target = (values[index].homes[homes[index]].budget_bytes for index in (first, last + 1))
    overlap = None
    if source and target and values[first].last <= last and rng.random() < 0.5:
        # Only downwards, which makes some selections that fit in bytes impossible to place.
        overlap = Overlap(first, last + 1, UNIT, source)
        memory -= source + target - min(max(UNIT + source, target), source + target)
    return Option(
        first,
        last,
        cycles=rng.randint(10, 40) * (last - first + 1) + 15 * bool(overlap) - 8 * len(preloads),
        memory_bytes=memory,
        homes=tuple(homes.items()),
        rings=rings,
        preloads=preloads,
        overlap=overlap,
        preload_cycles=sum(preloads) // 2,
        idle_cycles=rng.randint(0, 12),
        flash_bytes=rng.randint(1, 9),
        uses_table=first == last and steps[first].table is not None,
        wipes_tables=first < last or (steps[first].table is None and rng.random() < 0.5),
    )


def brute_force(problem, cap_bytes, flash_bytes=None):
    """The fewest cycles of any plan that can be placed, or None."""
    found = []
    for path in _paths(problem, 0):
        homes = dict(pair for option in path for pair in option.homes)
        if any(homes[index] != home for option in path for index, home in option.homes):
            continue
        if flash_bytes is not None and sum(option.flash_bytes for option in path) > flash_bytes:
            continue
        rooms = [cap_bytes - _live_bytes(problem, option, homes) for option in path]
        if min(rooms) >= 0:
            cycles = sum(option.cycles for option in path) + _waits(path, rooms) + _table_cycles(problem, path)
            found.append((cycles, len(found), path, homes))
    return next((cycles for cycles, _, path, homes in sorted(found) if _fits(problem, path, homes, cap_bytes)), None)


def _paths(problem, step):
    if step == len(problem.steps):
        yield ()
    for option in problem.options:
        if option.first == step:
            yield from ((option, *rest) for rest in _paths(problem, option.last + 1))


def _live_bytes(problem, option, homes):
    bystanders = [
        value.homes[homes[index]].budget_bytes - value.homes[0].budget_bytes
        for index, value in enumerate(problem.values)
        if value.first < option.first and value.last > option.last and index not in dict(option.homes)
    ]
    return option.memory_bytes + sum(bystanders)


def _waits(path, rooms):
    """Tries every amount that each option could leave in stock."""
    best = {0: 0}
    for turn, option in enumerate(path):
        room_at = [room for earlier, room in zip(path[:turn], rooms, strict=False) for _ in earlier.steps]
        fits = [sum(option.preloads) <= room for room in room_at[-2:]]
        most = 0 if not turn or not fits[-1] else option.preload_cycles if all(fits) else path[turn - 1].idle_cycles
        after = {}
        for stock, waited in best.items():
            for drawn in range(min(stock, option.preload_cycles, most) + 1):
                for left in range(min(stock - drawn + option.idle_cycles, rooms[turn] // 2) + 1):
                    after[left] = min(after.get(left, 1 << 30), waited + option.preload_cycles - drawn)
        best = after
    return min(best.values())


def _table_cycles(problem, path):
    """Tries every slot for every use."""
    best = {((None,) * problem.table_slots, ()): 0}
    for option in path:
        table, after = problem.steps[option.first].table, {}
        for (slots, busy), cycles in best.items():
            if not option.uses_table:
                moves = [(((None,) * len(slots) if option.wipes_tables else slots, ()), 0)]
            else:
                moves = []
                for start in range(0, len(slots), table.slots):
                    span = tuple(range(start, start + table.slots))
                    held = all(slots[slot] == table for slot in span)
                    price = table.load_cycles + problem.table_clash_cycles * bool(set(span) & set(busy))
                    filled = tuple(table if slot in span else other for slot, other in enumerate(slots))
                    moves.append(((filled, span), 0 if held else price))
            for state, price in moves:
                after[state] = min(after.get(state, 1 << 30), cycles + price)
        best = after
    return min(best.values())


def _fits(problem, path, homes, cap_bytes):
    turn_of = [turn for turn, option in enumerate(path) for _ in option.steps]
    rings = dict(ring for option in path for ring in option.rings)
    boxes = [
        (index, rings.get(index) or value.homes[homes[index]].budget_bytes, turn_of[value.first], turn_of[value.last])
        for index, value in enumerate(problem.values)
    ]
    boxes += [(None, size, turn, turn) for turn, option in enumerate(path) for size in option.preloads]
    boxes = sorted((box for box in boxes if box[1]), key=lambda box: box[2])
    leads = {(o.overlap.target, o.overlap.source): o.overlap.below_bytes for o in path if o.overlap}

    def clear(one, at, other, other_at):
        if one[2] > other[3] or other[2] > one[3]:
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
