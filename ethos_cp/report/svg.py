"""Draws a chart with two axes and a legend as SVG. All text passes through `escaped`."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ethos_cp.report.text import printable

WIDTH = 960
INK, GRID, ALERT = "#1f2933", "#e4e7eb", "#c62828"
BLUE, ORANGE, GREEN, PINK, SKY, GREY = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#9aa5b1"

_LEFT, _RIGHT, _TOP, _BOTTOM = 92, 36, 62, 48
_CHARACTER_WIDTH = 7.4  # generous for any sans-serif font at 13 px
_MOST_TICKS = 8

Point = tuple[float, float]


def escaped(value: object) -> str:
    return html.escape(printable(str(value)))


class ChartAxis(NamedTuple):
    title: str
    high: float
    low: float = 0
    whole: bool = False  # ticks only at whole numbers
    marks: Sequence[tuple[float, str]] = ()  # places and their names, instead of round numbers
    log: bool = False

    def share(self, value: float) -> float:
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low or 1)

    def ticks(self) -> list[tuple[float, str]]:
        if self.marks:
            return list(self.marks)
        if self.log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            values = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
        else:
            least = max((self.high - self.low) / _MOST_TICKS, 1 if self.whole else 1e-6)
            scale = 10.0 ** math.floor(math.log10(least))
            step = next(digit * scale for digit in (1, 2, 5, 10) if digit * scale >= least)
            values = [count * step for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [(value, f"{value:,.10g}") for value in values if self.low <= value <= self.high]


def lanes(title: str, names: Sequence[str]) -> ChartAxis:
    return ChartAxis(title, len(names), marks=[(lane + 0.5, name) for lane, name in enumerate(names)])


class Chart:
    """Marks are given in the axes' units."""

    def __init__(self, title: str, x: ChartAxis, y: ChartAxis, height: int = 380) -> None:
        self._title, self._x, self._y, self._height = title, x, y, height
        self._marks: list[str] = []
        self._legend: dict[str, str] = {}

    def key(self, label: str, colour: str) -> str:
        """Lists a colour in the legend, and returns it."""
        self._legend[label] = colour
        return colour

    def box(self, corner: Point, opposite: Point, colour: str, tip: str = "", outlined: bool = False) -> None:
        (left, bottom), (right, top) = self._pixel(corner), self._pixel(opposite)
        size = f'width="{max(right - left, 0.3):.1f}" height="{max(bottom - top, 0.5):.1f}"'
        paint = f'fill="{colour}"' + f' fill-opacity=".55" stroke="{colour}" stroke-width=".7"' * outlined
        self._marks.append(f'<rect x="{left:.1f}" y="{top:.1f}" {size} {paint}>{_tip(tip)}</rect>')

    def line(self, points: Iterable[Point], colour: str, dashed: bool = False) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in map(self._pixel, points))
        dashes = ' stroke-dasharray="6 4"' * dashed
        self._marks.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.8"{dashes}/>')

    def stairs(self, points: Sequence[Point], colour: str) -> None:
        """Each value holds until the next point, and the last until the axis ends."""
        ends = [*(x for x, _ in points[1:]), self._x.high]
        self.line((corner for (x, y), end in zip(points, ends, strict=True) for corner in ((x, y), (end, y))), colour)

    def dot(self, point: Point, colour: str, tip: str = "", ring: bool = False) -> None:
        x, y = self._pixel(point)
        paint = f'r="9" fill="none" stroke="{colour}" stroke-width="2"' if ring else f'r="4.5" fill="{colour}"'
        self._marks.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" {paint}>{_tip(tip)}</circle>')

    def label(self, point: Point, text: str, colour: str) -> None:
        """Just above a point, and moved sideways if it would leave the chart."""
        (x, y), half = self._pixel(point), len(text) * _CHARACTER_WIDTH / 2
        self._marks.append(_text(min(max(x, _LEFT + half), WIDTH - _RIGHT - half), y - 7, text, "middle", colour))

    def svg(self) -> str:
        frame = f'viewBox="0 0 {WIDTH} {self._height}" font-family="sans-serif" font-size="13" role="img"'
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" {frame} aria-label="{escaped(self._title)}">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            f'<g font-size="15" font-weight="bold">{_text(_LEFT, 22, self._title)}</g>',
            *self._legend_parts(),
            *self._axis_parts(),
            *self._marks,
            "</svg>",
        ]
        return "\n".join(parts) + "\n"

    def _pixel(self, point: Point) -> Point:
        across, up = self._x.share(point[0]), self._y.share(point[1])
        return _LEFT + across * (WIDTH - _LEFT - _RIGHT), self._height - _BOTTOM - up * (self._height - _TOP - _BOTTOM)

    def _legend_parts(self) -> Iterable[str]:
        x = float(_LEFT)
        for label, colour in self._legend.items():
            yield f'<rect x="{x:.0f}" y="35" width="12" height="12" fill="{colour}"/>{_text(x + 17, 46, label)}'
            x += 34 + len(label) * _CHARACTER_WIDTH

    def _axis_parts(self) -> Iterable[str]:
        right, bottom = WIDTH - _RIGHT, self._height - _BOTTOM
        for value, label in self._x.ticks():
            x, _ = self._pixel((value, self._y.high))
            yield f'<path d="M{x:.1f} {_TOP}V{bottom + 4}" stroke="{GRID}"/>{_text(x, bottom + 18, label, "middle")}'
        for value, label in self._y.ticks():
            _, y = self._pixel((self._x.high, value))
            yield f'<path d="M{_LEFT - 4} {y:.1f}H{right}" stroke="{GRID}"/>{_text(_LEFT - 8, y + 4, label, "end")}'
        yield f'<path d="M{_LEFT} {_TOP}V{bottom}H{right}" fill="none" stroke="{GREY}"/>'
        yield _text((_LEFT + right) / 2, bottom + 38, self._x.title, "middle")
        yield f'<g transform="rotate(-90)">{_text(-(_TOP + bottom) / 2, 20, self._y.title, "middle")}</g>'


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = INK) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escaped(text)}</text>'


def _tip(text: str) -> str:
    return f"<title>{escaped(text)}</title>" if text else ""
