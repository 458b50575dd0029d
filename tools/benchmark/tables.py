"""Rewrites the tables of docs/benchmark.md, and the README's headline, from the benchmark's CSV files."""

import argparse
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ethos_cp.analysis.results import read_results
from tools.benchmark.run import RESULTS
from tools.benchmark.suites import SPEED_LEVERS, U55_LEVERS

PAGES = (Path("docs/benchmark.md"), Path("README.md"))
BUILDING_SUITES = ("default", "size", "conservative", "integer_io", "matched", "targets", "levers", "budgets")
BUILDING_SUITES += ("u85", "u85_targets")
SETS = ("", "modern/", "tosa/")  # folders of results
TIE = 0.005  # the largest difference that counts as none
_BLOCK = re.compile(r"(<!-- benchmark: (\w+) ?(\w+/)? ?-->\n).*?(<!-- end -->)", re.DOTALL)

Load = Callable[[str], pd.DataFrame]


class NotRun(Exception):
    """A suite has no CSV file."""


class Measure(NamedTuple):
    """Ours over Vela's, for each model."""

    title: str
    suite: str
    where: str
    column: str
    like_for_like: bool = True  # leaves out the models whose CPU operators differ


_CPSAT = "solver == 'cpsat'"
_CASE = "vela_budget == '{}' and accelerator == 'ethos-{}'"
_MATCHED = f"{_CPSAT} and {_CASE}"
_DEFAULT_128 = _MATCHED.format("default", "u55-128")
_LEAST_SRAM = Measure("SRAM with `--optimise Size`", "size", _CPSAT, "sram_bytes", False)
_WITHIN_VELAS_SRAM = (
    Measure("Cycles in the SRAM of Vela's default build", "matched", _DEFAULT_128, "cycles"),
    Measure("The same, U55-256", "matched", _MATCHED.format("default", "u55-256"), "cycles"),
    Measure("The same, U65-256", "matched", _MATCHED.format("default", "u65-256"), "cycles"),
    Measure("Cycles in Vela's least SRAM", "matched", _MATCHED.format("least", "u55-128"), "cycles"),
    Measure("File size in the SRAM of Vela's default build", "matched", _DEFAULT_128, "file_bytes"),
)
MEASURES = (
    _LEAST_SRAM,
    Measure("SRAM with no budget", "default", _CPSAT, "sram_bytes", False),
    Measure("Cycles with no flags", "default", _CPSAT, "cycles"),
    Measure("File size with no flags", "default", _CPSAT, "file_bytes"),
    *_WITHIN_VELAS_SRAM,
    Measure("Wall time of a default compile", "default", _CPSAT, "wall_seconds", False),
    Measure("Wall time with `--optimise Size`", "size", _CPSAT, "wall_seconds", False),
    Measure("Wall time with `--solver greedy`", "default", "solver == 'greedy'", "wall_seconds", False),
)


_ON_U85 = "case == '{}' and accelerator == 'ethos-u85-{}'"
U85_MEASURES = (
    Measure("SRAM with `--optimise Size`", "u85", _ON_U85.format("size", 256), "sram_bytes", False),
    Measure("SRAM with no budget", "u85", _ON_U85.format("default", 256), "sram_bytes", False),
    Measure("Cycles with no flags", "u85", _ON_U85.format("default", 256), "cycles"),
    Measure("File size with no flags", "u85", _ON_U85.format("default", 256), "file_bytes"),
    Measure("Cycles in the SRAM of Vela's default build", "u85", _ON_U85.format("matched", 256), "cycles"),
    Measure("The same, U85-1024 with a cache", "u85", _ON_U85.format("matched", 1024), "cycles"),
    Measure("File size there", "u85", _ON_U85.format("matched", 1024), "file_bytes"),
    Measure("Wall time of a default compile", "u85", _ON_U85.format("default", 256), "wall_seconds", False),
)


def u85(load: Load) -> str:
    return measures(load, U85_MEASURES)


def u85_headline(load: Load) -> str:
    return headline(load, U85_MEASURES, "U85-256")


def measures(load: Load, which: Sequence[Measure] = MEASURES) -> str:
    found = [(m.title, _ratios(_built(load, m), m.column)) for m in which]
    rows = [(title, len(ratios), _mean(ratios), _worst(ratios)) for title, ratios in found]
    return _table(("Ours over Vela's", "Models", "Geometric mean", "Worst model"), rows)


def headline(load: Load, which: Sequence[Measure] = MEASURES[:-1], npu: str = "U55-128") -> str:
    def cell(measure: Measure, folder: str) -> str:
        ratios = _ratios(_built(lambda suite: load(folder + suite), measure), measure.column)
        return f"{_mean(ratios):.2f} ({ratios.max():.2f})"

    rows = [(measure.title, *(cell(measure, folder) for folder in SETS)) for measure in which]
    return _table((f"Ours over Vela's, on {npu} unless named", "Main set", "Modern set", "TOSA set"), rows)


def no_gain(load: Load) -> str:
    """Every ratio of the three sets that is not notably under 1. Wall time is left out, as it never is."""
    rows = []
    for family, which in (("U55-128", MEASURES), ("U85-256", U85_MEASURES)):
        for measure in (measure for measure in which if measure.column != "wall_seconds"):
            builds = pd.concat(_in_each_set(load, measure._replace(like_for_like=False)))
            ratios = _ratios(builds, measure.column).sort_index()
            marks = builds.same_cpu_operators.map({True: "", False: "\\*"})
            ties = [model + marks[model] for model in ratios[(ratios - 1).abs() <= TIE].index]
            losses = [f"{model}{marks[model]} ({ratio:.2f})" for model, ratio in ratios[ratios > 1 + TIE].items()]
            rows.append((family, measure.title, len(ratios), ", ".join(ties), ", ".join(losses)))
    return _table(("NPU, unless named", "Measure", "Models", "Ties", "Losses"), rows)


def _in_each_set(load: Load, measure: Measure) -> Iterator[pd.DataFrame]:
    for folder in SETS:
        yield _built(lambda suite, folder=folder: load(folder + suite), measure)


def checks(load: Load) -> str:
    default, small = (load(suite).query(_CPSAT).set_index("model") for suite in ("default", "size"))
    tried = pd.concat(map(_wanted, _available(load, BUILDING_SUITES).values()), ignore_index=True)
    solved = tried.query(_CPSAT + " and cycles > 0").set_index("model")
    errors = (solved.predicted_cycles / solved.cycles - 1).abs()
    peaks = (
        pd.concat(_available(load, ("default", "size", "explore")).values()).set_index("model").peak_memory_bytes
        / 2**20
    )
    rows = [
        ("Builds that compile and verify", f"{tried.verified.sum()} of {len(tried)}"),
        ("Default compiles proved optimal", f"{(default.status == 'optimal').sum()} of {len(default)}"),
        ("Largest gap of a default compile", _worst(default.gap, ".2%")),
        ("Size compiles proved least", _proved_least(small)),
        ("Predicted against simulated cycles, mean error", f"{errors.mean():.1%}"),
        ("The same, largest error", _worst(errors, ".1%")),
        ("Builds that the wall-clock guard stopped", f"{(tried.stopped_by.astype(str) == 'wall clock').sum()}"),
        ("Peak memory of a command, MiB", _worst(peaks, ",.0f")),
    ]
    for explored in (row for table in _available(load, ["explore"]).values() for row in table.itertuples()):
        rows.append((f"Points of `explore` on {explored.model}", str(explored.points)))
        rows.append(("Its time over one compile's", f"{explored.wall_seconds / explored.compile_wall_seconds:.2f}"))
    first = default.iloc[0]
    run = f"ethos-cp {first.version} and Vela {first.vela_version}, on {first.machine}."
    return f"{_table(('Check', 'Result'), rows)}\n\n{run}"


def solvers(load: Load) -> str:
    cases = (
        ("SRAM with Size", load("size"), "sram_bytes"),
        ("Cycles with Size", load("size"), "cycles"),
        ("Cycles with no budget", load("default"), "cycles"),
        (
            "Cycles in the SRAM of Vela's default build",
            load("matched").query(_CASE.format("default", "u55-128")),
            "cycles",
        ),
    )
    rows = []
    for title, table, column in cases:
        both = table.pivot(index="model", columns="solver", values=column)
        ratios = _positive(both.cpsat / both.greedy)
        rows.append((title, _mean(ratios), f"{ratios.min():.3f} ({ratios.idxmin()})", _worst(ratios)))
    return _table(("CP-SAT over greedy", "Geometric mean", "Best model", "Worst model"), rows)


def integer_io(load: Load) -> str:
    builds, usual = load("integer_io").set_index("model"), load("size").query(_CPSAT).set_index("model")
    changed = builds[builds.cpu_operators < usual.cpu_operators]
    rows = [(model, usual.sram_bytes[model], row.sram_bytes, row.vela_sram_bytes) for model, row in changed.iterrows()]
    mean = f"{_mean(_ratios(builds, 'sram_bytes')):.3f}"
    return (
        f"{_table(('Model', 'SRAM with Size', 'With `--integer-io`', 'Vela, with the conversions'), rows)}\n\n"
        f"{builds.verified.sum()} of {len(builds)} files verify. Their geometric mean is {mean} of Vela's."
    )


def conservative(load: Load) -> str:
    rows = []
    for goal, suite in (("Size", "size"), ("Performance", "default")):
        careful = load("conservative").query(f"optimise == '{goal}'").set_index("model")
        usual = load(suite).query(_CPSAT).set_index("model")
        ratios = {
            "SRAM over Vela's": _ratios(careful, "sram_bytes"),
            "SRAM over ours without the flag": _positive(careful.sram_bytes / usual.sram_bytes),
            "Cycles over ours without the flag": _positive(careful.cycles / usual.cycles),
        }
        verified = f"{careful.verified.sum()} of {len(careful)}"
        rows += [(goal, verified, title, _mean(each), _worst(each)) for title, each in ratios.items()]
    return _table(("Goal", "Verified", "With `--conservative`", "Geometric mean", "Worst model"), rows)


def levers(load: Load) -> str:
    table, rows = load("levers"), []
    for lever, meaning in U55_LEVERS.items():
        goal, column = ("Performance", "cycles") if lever in SPEED_LEVERS else ("Size", "sram_bytes")
        builds = table[table.optimise == goal].set_index("model")
        without, base = builds[builds.disable == lever], builds[builds.disable.isna()]
        ratios = {name: _positive(without[name] / base[name]) for name in ("sram_bytes", "cycles")}
        sram = _mean(ratios["sram_bytes"]) if goal == "Size" else ""
        changed, most = int((ratios[column] > 1.005).sum()), _worst(ratios[column], ".2f")
        rows.append((f"`{lever}`: {meaning}", goal, sram, _mean(ratios["cycles"]), changed, most))
    return _table(("Without", "Goal", "SRAM", "Cycles", "Models that lose over 0.5%", "Largest loss"), rows)


def budgets(load: Load) -> str:
    rows = []
    for model, points in load("budgets").groupby("model"):
        under, kept = points.iloc[0], points.iloc[1:]
        refused = under.status == "failed" and str(under.least_bytes) == str(under.size_build_bytes)
        within = f"{(kept.sram_bytes <= kept.budget_bytes).sum()} of {len(kept)}"
        span = f"{kept.budget_bytes.min():,} to {kept.budget_bytes.max():,}"
        rise = max(0.0, kept.cycles.astype(float).pct_change().max())
        cycles = f"{kept.cycles.iloc[0]:,} to {kept.cycles.iloc[-1]:,}"
        rows.append((model, span, within, cycles, f"{rise:.2%}" if rise else "none", "yes" if refused else "no"))
    return _table(("Model", "Budgets, bytes", "Kept", "Cycles", "Largest rise", "16 bytes less is refused"), rows)


def coverage(load: Load) -> str:
    tables = [load("default").query(_CPSAT), *_available(load, ("targets", "u85_targets")).values()]
    tables += [
        table.query("case != 'matched' or memory_mode != 'Shared_Sram'") for table in _available(load, ["u85"]).values()
    ]
    builds = pd.concat(tables, ignore_index=True)
    rows = []
    for (npu, goal), group in builds.groupby(["accelerator", "optimise"]):
        more = ", ".join(group[group.cpu_operators > group.vela_cpu_operators].model) or "none"
        beside = (int(group.vela_cpu_operators.sum()), more) if goal == "Performance" else ("", "")
        rows.append((npu, goal, f"{group.verified.sum()} of {len(group)}", int(group.cpu_operators.sum()), *beside))
    return _table(("NPU", "Goal", "Verified", "CPU operators", "Vela's", "Models with more than Vela's"), rows)


def models(load: Load) -> str:
    return _per_model(load, same_cpu_operators=True)


def apart(load: Load) -> str:
    return _per_model(load, same_cpu_operators=False)


def failures(load: Load) -> str:
    tables = {suite: _failed(_wanted(table)) for suite, table in _available(load, BUILDING_SUITES).items()}
    rows = [(suite, row.model, row.accelerator, row.error) for suite, t in tables.items() for row in t.itertuples()]
    return _table(("Suite", "Model", "NPU", "Failure"), rows) if rows else "No build failed."


def sources(load: Load) -> str:
    rows = [
        (
            row.model,
            row.description,
            f"[{row.repo}](https://github.com/{row.repo}/blob/{row.commit}/{row.path})",
            row.licence,
        )
        for row in load("models").itertuples()
    ]
    return _table(("Model", "What it is", "From", "Licence"), rows)


_TOTALS = (measures, headline, checks, solvers, conservative, integer_io, levers, budgets, coverage)
BLOCKS = {block.__name__: block for block in (*_TOTALS, u85, u85_headline, no_gain, models, apart, failures, sources)}


def filled(page: str, results: Path) -> str:
    def load(suite: str) -> pd.DataFrame:
        if not (results / f"{suite}.csv").exists():
            raise NotRun(f"Not measured: the `{suite}` suite has not been run.")
        return read_results(results / f"{suite}.csv")

    def block(name: str, folder: str) -> str:
        try:
            return BLOCKS[name](lambda suite: load(folder + suite))
        except NotRun as reason:
            return str(reason)

    return _BLOCK.sub(lambda match: f"{match[1]}{block(match[2], match[3] or '')}\n{match[4]}", page)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark.tables", description=__doc__)
    parser.add_argument("pages", type=Path, nargs="*", default=PAGES)
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args(argv)
    for page in arguments.pages:
        page.write_text(filled(page.read_text(), arguments.results))


def _proved_least(small: pd.DataFrame) -> str:
    unproved = small[small.status != "optimal"]
    gaps = "".join(f"; {model} has a gap of {row.gap:.2%}" for model, row in unproved.iterrows())
    return f"{len(small) - len(unproved)} of {len(small)}{gaps}"


def _per_model(load: Load, same_cpu_operators: bool) -> str:
    small, default = (load(suite).query(_CPSAT).set_index("model") for suite in ("size", "default"))
    ratios = [
        _ratios(_built(load, m._replace(like_for_like=False)), m.column) for m in (_LEAST_SRAM, *_WITHIN_VELAS_SRAM)
    ]

    def rows() -> Iterator[Sequence[object]]:
        for model, row in default[default.same_cpu_operators == same_cpu_operators].iterrows():
            sizes = small.sram_bytes.get(model), small.vela_sram_bytes.get(model)
            cpu, seconds = f"{row.cpu_operators} / {row.vela_cpu_operators}", row.wall_seconds
            yield (
                model,
                *sizes,
                *(each.get(model) for each in ratios),
                cpu,
                "" if pd.isna(seconds) else f"{seconds:.1f}",
            )

    cycles = ("Cycles, U55-128", "U55-256", "U65-256", "In Vela's least SRAM")
    sram = ("SRAM with Size", "Vela's", "Ratio")
    return _table(("Model", *sram, *cycles, "File", "CPU ops / Vela's", "Seconds"), rows())


def _available(load: Load, suites: Iterable[str]) -> dict[str, pd.DataFrame]:
    tables = {}
    for suite in suites:
        with suppress(NotRun):
            tables[suite] = load(suite)
    return tables


def _wanted(builds: pd.DataFrame) -> pd.DataFrame:
    """Without the budgets that are meant to be refused."""
    return (
        builds[~(builds.budget_bytes < builds.size_build_bytes).fillna(False)]
        if "size_build_bytes" in builds
        else builds
    )


def _built(load: Load, measure: Measure) -> pd.DataFrame:
    builds = load(measure.suite).query(measure.where).set_index("model")
    return builds[builds.same_cpu_operators] if measure.like_for_like else builds


def _failed(builds: pd.DataFrame) -> pd.DataFrame:
    return builds[~builds.verified.fillna(False).astype(bool)]


def _ratios(builds: pd.DataFrame, column: str) -> pd.Series:
    return _positive(builds[column] / builds[f"vela_{column}"])


def _positive(ratios: pd.Series) -> pd.Series:
    """A failed build has no ratio, and nor has a model that one side leaves wholly to the CPU."""
    values = ratios.astype(float)
    return values[np.isfinite(values) & (values > 0)]


def _mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def _worst(values: pd.Series, style: str = ".3f") -> str:
    known = values.dropna()
    return f"{known.max():{style}} ({known.idxmax()})" if len(known) else ""


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in (header, ["---"] * len(header), *rows))


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int | np.integer) else str(value).replace("|", "\\|")


if __name__ == "__main__":
    main()
