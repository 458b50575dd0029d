"""The report: one HTML file that needs no script and no network."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ethos_cp.analysis.figures import Row
from ethos_cp.analysis.tables import Tables
from ethos_cp.report import charts
from ethos_cp.report.svg import escaped
from ethos_cp.report.text import dimensions
from ethos_cp.version import VERSION

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2933; background: #fff; }
body { max-width: 1120px; margin: 2em auto; padding: 0 1em; }
h1 { overflow-wrap: anywhere; margin-bottom: 0; }
h2 { margin: 1.6em 0 .3em; border-bottom: 1px solid #e4e7eb; }
p { margin: .3em 0 .8em; color: #52606d; }
svg { display: block; width: 100%; }
dl { display: flex; flex-wrap: wrap; gap: .6em; }
dl div { background: #f5f7fa; padding: .6em 1em; border-radius: 6px; }
dt { font-size: 13px; color: #52606d; }
dd { margin: 0; font-size: 20px; }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th, td { padding: .25em .5em; text-align: left; border-bottom: 1px solid #e4e7eb; vertical-align: top; }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
.word { white-space: nowrap; }
.prose { overflow-wrap: anywhere; }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_NAME_CHARACTERS = 28


def report_page(network: str, tables: Tables, notes: Sequence[str] = ()) -> str:
    (summary,) = tables.rows("summary")
    system = ", ".join(summary[name] for name in ("accelerator", "system_config", "memory_mode"))
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n<link rel="icon" href="data:,">',
        f"<title>{escaped(network)}</title>\n<style>{_STYLE}</style>\n<h1>{escaped(network)}</h1>",
        _paragraph(f"{system}. Compiled by ethos-cp {VERSION}. Cycles are simulated, for the NPU alone."),
        _figures(summary),
        *(_paragraph(f"Note: {note}.") for note in notes),
        *_sections(tables, summary),
        "</html>\n",
    ]
    return "\n".join(parts)


def _sections(tables: Tables, summary: Row) -> Iterator[str]:
    yield "<h2>Memory</h2>"
    yield _paragraph("Darker areas are outputs that overwrite a finished input. Point at a buffer for its name.")
    yield from (charts.memory_map(tables, region) for region in ("cache", "arena") if summary[f"{region}_bytes"])
    if tables.rows("kernels"):
        yield "<h2>Time</h2>"
        yield charts.timeline(tables)
        yield charts.shram_banks(tables)
        yield charts.lut_slots(tables) if tables.rows("luts") else _paragraph("No layer uses a lookup table.")
    yield "<h2>Solver</h2>"
    sizes = ", ".join(f"{summary[name]:,} {name}" for name in ("options", "variables", "constraints", "cuts"))
    stop = f" The search was stopped by: {summary['stopped_by']}." if summary["stopped_by"] else ""
    yield _paragraph(f"{sizes}. The plan's cycles were predicted as {summary['predicted_cycles']:,}.{stop}")
    yield charts.convergence(tables)
    if layers := tables.rows("layers"):
        yield "<h2>Layers</h2>"
        yield _table(map(_layer_cells, layers))
    if operators := tables.rows("cpu_ops"):
        yield "<h2>CPU operators</h2>"
        yield _table(map(_operator_cells, operators))


def _figures(summary: Row) -> str:
    figures = {
        "SRAM, bytes": f"{summary['sram_bytes']:,}",
        "Model file, bytes": f"{summary['file_bytes']:,}",
        "Cycles": f"{summary['cycles']:,}",
        "MACs": f"{summary['macs']:,}",
        "CPU operators": summary["cpu_operators"],
        "Plan": summary["status"],
        "Gap to the bound": f"{summary['gap']:.2%}",
    }
    items = "".join(f"<div><dt>{name}</dt><dd>{escaped(value)}</dd></div>" for name, value in figures.items())
    return f"<dl>{items}</dl>"


Cell = tuple[str, object]  # its class in the style sheet, and its value


def _layer_cells(layer: Row) -> dict[str, Cell]:
    def count(name: str) -> Cell:
        return "number", f"{layer[name]:,}"

    sides = ("height", "width", "depth")
    return {
        "#": count("layer"),
        "Turn": count("turn"),
        "Operator": ("word", layer["op_kind"]),
        "Name": ("name", layer["name"]),
        "Output": ("word", dimensions(layer[side] for side in sides)),
        "Block": ("word", dimensions(layer[f"block_{side}"] for side in sides)),
        "Stripes": count("stripes"),
        "Weights": ("word", layer["weight_mode"] or ""),
        "SRAM": count("sram_bytes"),
        "Cycles": count("cycles"),
        "Bound": ("word", layer["bound"]),
        "MAC use": ("number", f"{layer['mac_use']:.0%}"),
    }


def _operator_cells(operator: Row) -> dict[str, Cell]:
    return {
        "Turn": ("number", operator["turn"]),
        "Operator": ("name", operator["kind"]),
        "Name": ("name", operator["name"]),
        "Why it is on the CPU": ("prose", operator["reason"]),
    }


def _table(rows: Iterable[Mapping[str, Cell]]) -> str:
    body = list(rows)
    header = "".join(f'<th class="{style}">{title}</th>' for title, (style, _) in body[0].items())
    lines = "\n".join(f"<tr>{''.join(_cell(*cell) for cell in row.values())}</tr>" for row in body)
    return f'<div class="table"><table>\n<tr>{header}</tr>\n{lines}\n</table></div>'


def _cell(style: str, value: object) -> str:
    """A long name shows its end, which is where names differ."""
    if style != "name":
        return f'<td class="{style}">{escaped(value)}</td>'
    name = str(value)
    shown = name if len(name) <= _NAME_CHARACTERS else f"…{name[1 - _NAME_CHARACTERS :]}"
    return f'<td class="word" title="{escaped(name)}">{escaped(shown)}</td>'


def _paragraph(text: str) -> str:
    return f"<p>{escaped(text)}</p>"
