"""The suites. Each gives one model's rows for the CSV file of its name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ethos_cp import Options
from ethos_cp.analysis.figures import Row
from ethos_cp.hw.config import load_target
from ethos_cp.hw.target import Target
from ethos_cp.options import LEVERS, U85_LEVERS
from tools.benchmark.bench import Bench

BUDGETS = 8
SHORTFALL_BYTES = 16
SOLVERS = ("cpsat", "greedy")

# These are switched off within the SRAM of Vela's default build. Every other lever is switched off under Size.
SPEED_LEVERS = (
    "nhcwb16",
    "buffering",
    "prefetch",
    "dead-channels",
    "column-folding",
    "forms",
    "neighbours",
    "two-pass-prelu",
)

U55_LEVERS = {lever: meaning for lever, meaning in LEVERS.items() if lever not in U85_LEVERS}

_OPPONENT_COLUMNS = ("sram_bytes", "arena_bytes", "file_bytes", "cycles", "cpu_operators")


def target_of(npu: str) -> Target:
    if npu in ("u85-128", "u85-256"):
        return load_target(f"ethos-{npu}", "Ethos_U85_SYS_Flash_High", "Shared_Sram")
    if npu.startswith("u85"):
        return load_target(f"ethos-{npu}", "Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB")
    if npu.startswith("u55"):
        return load_target(f"ethos-{npu}", "Ethos_U55_High_End_Embedded", "Shared_Sram")
    return load_target(f"ethos-{npu}", "Ethos_U65_High_End", "Dedicated_Sram_384KB")


MAIN = target_of("u55-128")
MATCHED = (MAIN, target_of("u55-256"), target_of("u65-256"))


def default(bench: Bench) -> Iterator[Row]:
    """No budget, CP-SAT and greedy, as whole processes beside Vela's"""
    for row in _timed(bench, Options()):
        yield _against(row, bench.vela(MAIN, Options()))


def size(bench: Bench) -> Iterator[Row]:
    """Size, CP-SAT and greedy, as whole processes beside Vela's, and against its least SRAM"""
    for row in _timed(bench, Options(optimise="Size")):
        yield _against(row, _smallest(bench.vela_builds(MAIN)))


def conservative(bench: Bench) -> Iterator[Row]:
    """Size and no budget, within Vela's envelope, beside Vela's least SRAM and its default build"""
    small, default = bench.ours(MAIN, [Options(optimise="Size", conservative=True), Options(conservative=True)])
    yield _against(small, _smallest(bench.vela_builds(MAIN)))
    yield _against(default, bench.vela(MAIN, Options()))


def integer_io(bench: Bench) -> Iterator[Row]:
    """Size without the float conversions at the edges, which Vela's least SRAM includes"""
    (row,) = bench.ours(MAIN, [Options(optimise="Size", integer_io=True)])
    yield _against(row, _smallest(bench.vela_builds(MAIN)))


def matched(bench: Bench) -> Iterator[Row]:
    """Within the SRAM of Vela's default build on three NPUs, and within its least SRAM"""
    for target in MATCHED:
        builds = bench.vela_builds(target)
        cases = [("default", Options(arena_cache_size=builds[0]["sram_bytes"]))]
        if target == MAIN:
            cases.append(("least", Options(arena_cache_size=_smallest(builds)["sram_bytes"])))
            cases.append(("default", replace(cases[0][1], solver="greedy")))
        for (case, _), row in zip(cases, bench.ours(target, [request for _, request in cases]), strict=True):
            fastest = _fastest_within(builds, row["budget_bytes"])
            yield {"model": bench.name, "vela_budget": case} | _against(row, fastest)


def vela(bench: Bench) -> Iterator[Row]:
    """Every build of Vela's that `size` and `matched` choose from"""
    for target in MATCHED:
        yield from bench.vela_builds(target)


def targets(bench: Bench) -> Iterator[Row]:
    """The default build on four more NPUs, and Size on three of them; for TOSA, both on two"""
    for npu in ("u55-32", "u65-256") if bench.path.suffix == ".tosa" else ("u55-32", "u55-64", "u55-256", "u65-512"):
        target = target_of(npu)
        yield _against(bench.ours(target, [Options()])[0], bench.vela(target, Options()))
        if npu != "u55-256":
            yield from bench.ours(target, [Options(optimise="Size")])


def u85(bench: Bench) -> Iterator[Row]:
    """On U85-256: no budget as a whole process, Size, and within the SRAM of Vela's default build, as on U85-1024"""
    target = target_of("u85-256")
    theirs = {f"vela_{name}": value for name, value in bench.vela_as_process(target, Options()).items()}
    builds = bench.vela_builds(target)
    yield {"case": "default"} | _against(bench.ours_as_process(target, Options()) | theirs, builds[0])
    yield {"case": "size"} | _against(bench.ours(target, [Options(optimise="Size")])[0], _smallest(builds))
    for each in (target, target_of("u85-1024")):
        builds = bench.vela_builds(each)
        (row,) = bench.ours(each, [Options(arena_cache_size=builds[0]["sram_bytes"])])
        yield {"case": "matched"} | _against(row, _fastest_within(builds, row["budget_bytes"]))


def u85_targets(bench: Bench) -> Iterator[Row]:
    """The default build on the other three U85 parts"""
    for target in map(target_of, ("u85-128", "u85-512", "u85-2048")):
        yield _against(bench.ours(target, [Options()])[0], bench.vela(target, Options()))


def levers(bench: Bench) -> Iterator[Row]:
    """The greedy solver with each lever switched off"""
    small = Options(optimise="Size", solver="greedy")
    fast = Options(arena_cache_size=bench.vela(MAIN, Options())["sram_bytes"], solver="greedy")
    without = [replace(fast if lever in SPEED_LEVERS else small, disable=(lever,)) for lever in U55_LEVERS]
    yield from bench.ours(MAIN, [small, fast, *without])


def budgets(bench: Bench) -> Iterator[Row]:
    """Just under the least SRAM, and eight budgets from there up"""
    least_bytes = bench.ours(MAIN, [Options(optimise="Size")])[0]["sram_bytes"]
    growth = max(2, bench.vela(MAIN, Options())["sram_bytes"] / least_bytes)
    sizes = [round(least_bytes * growth ** (step / (BUDGETS - 1))) for step in range(BUDGETS)]
    requests = [Options(arena_cache_size=size) for size in (least_bytes - SHORTFALL_BYTES, *sizes)]
    for row in bench.ours(MAIN, requests):
        yield row | {"size_build_bytes": least_bytes}


def explore(bench: Bench) -> Iterator[Row]:
    """The time that `explore` takes, beside one default compile's"""
    compile_seconds = bench.ours_as_process(MAIN, Options()).get("wall_seconds")
    yield bench.explore_as_process(MAIN) | {"compile_wall_seconds": compile_seconds}


_ON_U55 = default, size, conservative, integer_io, matched, vela, targets, levers, budgets, explore
SUITES: dict[str, Callable[[Bench], Iterator[Row]]] = {suite.__name__: suite for suite in (*_ON_U55, u85, u85_targets)}


def _timed(bench: Bench, request: Options) -> list[Row]:
    theirs = {f"vela_{name}": value for name, value in bench.vela_as_process(MAIN, request).items()}
    return [bench.ours_as_process(MAIN, replace(request, solver=solver)) | theirs for solver in SOLVERS]


def _smallest(builds: Sequence[Row]) -> Row:
    return min(builds, key=lambda build: (build["sram_bytes"], build["cycles"]))


def _fastest_within(builds: Sequence[Row], size_bytes: int) -> Row:
    within = [build for build in builds if build["sram_bytes"] <= size_bytes]
    return min(within, key=lambda build: (build["cycles"], build["file_bytes"]))


def _against(ours: Row, theirs: Row) -> Row:
    same = {"same_cpu_operators": ours.get("cpu_kinds") == theirs["cpu_kinds"]}
    return ours | {f"vela_{name}": theirs[name] for name in _OPPONENT_COLUMNS} | same
