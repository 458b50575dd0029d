"""The flags that name a target and set options. Every command that compiles shares them."""

import argparse
import re
from collections.abc import Callable, Iterable
from dataclasses import fields
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from ethos_cp.errors import InputError
from ethos_cp.hw.config import load_target
from ethos_cp.hw.config_values import choose, parse_count, parse_number, parse_seconds, parse_size
from ethos_cp.hw.registry import NPUS
from ethos_cp.hw.target import Target
from ethos_cp.options import LEVERS, Allocator, Goal, Options, Solver

T = TypeVar("T")

# Vela's switches, and the levers that each turns off. The first kind stand alone; the second take True or False.
_DISABLING_FLAGS = {
    "--disable-cascading": ("cascades",),
    "--disable-buffering": ("buffering",),
    "--disable-chaining": ("chains",),
    "--disable-fwd": ("fast-weights",),
    "--disable-ifm-reuse": ("in-place", "overlap"),
}
_BOOLEAN_FLAGS = {
    "--cascading": ("cascades",),
    "--ifm-streaming": ("cascades",),
    "--ifm-ofm-overlap": ("in-place", "overlap"),
    "--nhcwb16-between-cascaded-passes": ("nhcwb16",),
}
_TRUTHS = {"True": True, "False": False, "1": True, "0": False}


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Makes a parser fit for argparse, which then adds the flag's name to its complaints."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


_SIZE: dict[str, Any] = {"type": checked(parse_size), "metavar": "SIZE"}
_COUNT: dict[str, Any] = {"type": checked(parse_count), "metavar": "N"}


def one_of(names: Iterable[str]) -> dict[str, Any]:
    """Arguments of `add_argument` for a choice that may be typed in any letter case."""
    choices = tuple(names)
    return {"type": checked(partial(choose, names=choices, what="value")), "metavar": f"{{{','.join(choices)}}}"}


def add_target_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("target").add_argument
    add("--accelerator-config", metavar="NPU", help=f"one of {', '.join(NPUS)} (default: ethos-u55-256)")
    add("--config", action="append", default=[], metavar="FILE", help="a Vela .ini file; may be repeated")
    add("--system-config", metavar="NAME", help="clock and memories, from a --config file or among Arm's")
    add("--memory-mode", metavar="NAME", help="such as Shared_Sram, Sram_Only or Dedicated_Sram_384KB")


def add_output_dir_flag(add: Callable[..., object]) -> None:
    add("--output-dir", type=Path, default=Path("output"), metavar="DIR", help="where files go (default: output)")


def add_goal_flags(parser: argparse.ArgumentParser, one_goal: bool = True) -> None:
    add = parser.add_argument_group("goal and limits (sizes are bytes, such as 40000, 0x9c40 or 64K)").add_argument
    add("--arena-cache-size", **_SIZE, help="hard limit on SRAM: the arena, or the cache of a Dedicated_Sram mode")
    add("--tensor-arena-size", **_SIZE, help="hard limit on the arena to declare: the plan and the runtime's share")
    if one_goal:
        add("--optimise", **one_of(get_args(Goal)), help="fewest cycles (the default), least SRAM, or the knee between")
        add(
            "--max-cycles",
            type=checked(_cycles_or_seconds),
            metavar="N",
            help="hard limit on NPU cycles, or a time: 2ms",
        )
        add("--max-flash", **_SIZE, help="hard limit on the size of the output file")
    else:
        parser.set_defaults(optimise=None, max_cycles=None, max_flash=None)
    add("--require-npu", action="store_true", help="fail if an operator needs the CPU, other than float conversions")
    add("--preserve-inputs", action="store_true", help="never overwrite the model's inputs")
    add("--signature", metavar="NAME", help="compile only this signature, as a model of its own")
    add("--integer-io", action="store_true", help="drop the float conversions of the model's inputs and outputs")
    add("--runtime-state", action="store_true", help="let the runtime place LSTM state, for old or shared allocators")
    add("--allow-float", action="store_true", help="pass a float network through to the CPU instead of refusing it")
    add("--cop-format", **one_of(("COP1", "COP2")), help="the header before each command stream; Linux needs COP2")
    add("--separate-io-regions", action="store_true", help="keep inputs and outputs outside the arena, as Linux does")
    add("--conservative", action="store_true", help="emit only kinds of command that Vela emits, at some cost")


def add_search_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("search").add_argument
    add("--solver", **one_of(get_args(Solver)), help="cpsat (the default) improves on the greedy plan")
    seconds = checked(partial(parse_number, least=0))
    add("--time-limit", type=seconds, metavar="S", help=f"deterministic seconds (default: {Options.time_limit:g})")
    add("--prove", action="store_true", help="go on with a search that has stalled within 0.1%% of its bound")
    add("--ignore-ops", action="extend", type=checked(_operators), metavar="OP[,OP...]", help="keep these on the CPU")
    disable = partial(add, dest="disable", action="extend")
    disable("--disable", type=checked(_levers), metavar="LEVER[,LEVER...]", help=f"do without: {', '.join(LEVERS)}")
    for flag, levers in _DISABLING_FLAGS.items():
        add(flag, dest="disable", action=_Disable, nargs=0, const=levers, help=f"--disable {','.join(levers)}")
    for flag, levers in _BOOLEAN_FLAGS.items():
        parse = checked(partial(_levers_unless, levers))
        disable(flag, type=parse, metavar="BOOL", help=f"False is --disable {','.join(levers)}")
    add("--force-block-config", type=checked(_block), metavar="WxHxC", help="use this block wherever it is legal")
    add("--block-config-limit", **_COUNT, help="most block configs to weigh for a kernel (default: 3); 0 is no limit")
    add("--max-block-dependency", **_COUNT, help="highest BLOCKDEP (default: 3, or 7 on Ethos-U85)")
    add("--allocation-alignment", **_SIZE, help="of every buffer in the arena (default: 16)")
    add("--cpu-tensor-alignment", **_SIZE, help="of the tensors that the CPU sees (default: 16)")
    allocators = one_of((*get_args(Allocator), "HillClimb"))
    add("--tensor-allocator", **allocators, help="Greedy and LinearAlloc are heuristics; HillClimb means CpSat")


def target_from(arguments: argparse.Namespace) -> Target:
    accelerator = arguments.accelerator_config or "ethos-u55-256"
    return load_target(accelerator, arguments.system_config, arguments.memory_mode, arguments.config)


def options_from(arguments: argparse.Namespace) -> Options:
    """Each field of `Options` has the flag of its name."""
    given = {field.name: getattr(arguments, field.name) for field in fields(Options)}
    if given["tensor_allocator"] == "HillClimb":
        given["tensor_allocator"] = None
    if isinstance(given["max_cycles"], Fraction):
        given["max_cycles"] = int(given["max_cycles"] * Fraction(target_from(arguments).core_clock))
    for name in ("ignore_ops", "disable"):
        given[name] = tuple(sorted(set(given[name] or ())))
    return Options(**{name: value for name, value in given.items() if value is not None})


class _Disable(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, *_: Any) -> None:
        namespace.disable = [*(namespace.disable or ()), *self.const]


def _cycles_or_seconds(text: str) -> int | Fraction:
    seconds = parse_seconds(text)
    try:
        return parse_count(text) if seconds is None else seconds
    except InputError as error:
        raise InputError(f"{error}: give cycles, or a time such as 2ms or 500us") from None


def _names(text: str, known: Iterable[str], what: str) -> list[str]:
    return [choose(word, known, what) for word in text.replace(",", " ").split()]


def _levers(text: str) -> list[str]:
    return _names(text, LEVERS, "lever")


def _operators(text: str) -> list[str]:

    from ethos_cp.formats.registry import operator_names

    return _names(text, operator_names(), "TFLite operator")


def _levers_unless(levers: tuple[str, ...], text: str) -> tuple[str, ...]:
    return () if _TRUTHS[choose(text, _TRUTHS, "truth value")] else levers


def _block(text: str) -> tuple[int, int, int] | None:
    """Vela reads the width first."""
    if not text:
        return None
    if not re.fullmatch(r"[1-9]\d{0,5}(x[1-9]\d{0,5}){2}", text.lower()):
        raise InputError(f"{text!r} is not a block: give width, height and depth, such as 8x4x16")
    width, height, depth = map(int, text.lower().split("x"))
    return height, width, depth
