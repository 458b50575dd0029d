"""Builds a `Target` from an NPU's name, a system configuration and a memory mode, as Vela's `.ini` files give them."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ethos_cp.errors import InputError, about
from ethos_cp.hw.config_arm import ARM_FILE, DEFAULT_NAMES, arm_sections
from ethos_cp.hw.config_values import choose, parse_count, parse_number, parse_size
from ethos_cp.hw.ini import Entry, Section, read_sections
from ethos_cp.hw.npu import Npu
from ethos_cp.hw.registry import NPUS
from ethos_cp.hw.target import Memory, Target

ConfigFile = str | os.PathLike[str]

SYSTEM = "System_Config"
MODE = "Memory_Mode"
MEMORY_KINDS = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")

_PORTS = ("Axi0", "Axi1")
_NOUNS = {SYSTEM: "system configuration", MODE: "memory mode"}
MEMORY_KEYS: dict[str, Callable[[str], Any]] = {
    "clock_scale": partial(parse_number, least=1e-6, most=1e3),
    "burst_length": partial(parse_count, least=1, most=1 << 16),
    **dict.fromkeys(("read_latency", "write_latency"), partial(parse_count, most=1e6)),
    **dict.fromkeys(("max_reads", "max_writes", "ports_used"), parse_count),
}
_AREA_KINDS = {  # where each area may be
    "const_mem_area": MEMORY_KINDS,
    "arena_mem_area": ("Sram", "Dram"),
    "cache_mem_area": ("Sram",),
}
_KEYS: dict[str, dict[str, Callable[[str], Any]]] = {
    SYSTEM: {
        "inherit": str,
        "core_clock": partial(parse_number, least=1),
        **dict.fromkeys(("axi0_port", "axi1_port"), partial(choose, names=MEMORY_KINDS, what="memory")),
        **{f"{kind}_{key}": parse for kind in MEMORY_KINDS for key, parse in MEMORY_KEYS.items()},
    },
    MODE: {
        "inherit": str,
        "arena_cache_size": parse_size,
        **dict.fromkeys(_AREA_KINDS, partial(choose, names=_PORTS, what="port")),
    },
}


@dataclass(frozen=True)
class _Setting:
    value: Any
    where: str


_Settings = dict[str, _Setting]


def load_target(
    accelerator: str = "ethos-u55-256",
    system_config: str | None = None,
    memory_mode: str | None = None,
    config_files: Iterable[ConfigFile] = (),
) -> Target:
    """Names are sought in `config_files`, then among Arm's. A name left out is Arm's default for the NPU."""
    npu = _npu(accelerator)
    catalogue = Catalogue(config_files)
    default_system, default_mode = DEFAULT_NAMES[npu.series]
    system_name = catalogue.pick(SYSTEM, system_config, default_system)
    mode_name = catalogue.pick(MODE, memory_mode, default_mode)
    system, mode = catalogue.resolve(SYSTEM, system_name), catalogue.resolve(MODE, mode_name)
    if "core_clock" not in system:
        raise InputError(f"[{SYSTEM}.{system_name}] has no core_clock: give the NPU's clock in Hz, such as 500e6")
    constants, arena, cache = (_memory(npu, area, system, mode, system_name, mode_name) for area in _AREA_KINDS)
    budget = _value(mode, "arena_cache_size", None)
    return Target(npu, system_name, mode_name, system["core_clock"].value, constants, arena, cache, budget)


class Catalogue:
    """The sections of some files, and Arm's. Later files override the keys of earlier ones."""

    def __init__(self, config_files: Iterable[ConfigFile] = ()) -> None:
        files = [config_files] if isinstance(config_files, str | os.PathLike) else list(config_files)
        self._sections: dict[str, dict[str, _Settings]] = {SYSTEM: {}, MODE: {}}
        self._defaults: dict[str, _Settings] = {SYSTEM: {}, MODE: {}}
        for file in files:
            for section in _sections_of(file):
                self._add(section)
        self.listed = {part: tuple(named) for part, named in self._sections.items()}  # without Arm's, unless asked for
        self._uses_defaults = not files or any(map(_is_arms, files))
        for section in arm_sections():
            if self._find(*section.title.split(".")) is None:
                self._add(section)
        for part, named in self._sections.items():
            for name in named:
                self.resolve(part, name)

    def pick(self, part: str, name: str | None, default: str) -> str:
        if name is not None and name != "internal-default":
            return choose(name, self._sections[part], _NOUNS[part])
        if self.listed[part] and not self._uses_defaults:
            flag = f"--{part.lower().replace('_', '-')}"
            raise InputError(f"name a {_NOUNS[part]} with {flag}: the files define {', '.join(self.listed[part])}")
        return choose(default, self._sections[part], _NOUNS[part])

    def resolve(self, part: str, name: str) -> _Settings:
        """A section's settings over its ancestors', over those of any [DEFAULT] section."""
        settings: _Settings = {}
        chain = {name: None}
        while True:
            section = self._sections[part][name]
            settings = section | settings
            if (parent := section.get("inherit")) is None:
                return self._defaults[part] | settings
            with about(parent.where):
                titles = (f"{part}.{known}" for known in self._sections[part])
                title = parent.value if "." in parent.value else f"{part}.{parent.value}"
                name = choose(title, titles, "parent section").partition(".")[2]
                if name in chain:
                    raise InputError(f"inherit makes a loop, {' -> '.join([*chain, name])}: remove one of its links")
            chain[name] = None

    def _find(self, part: str, name: str) -> str | None:
        return next((known for known in self._sections[part] if known.casefold() == name.casefold()), None)

    def _add(self, section: Section) -> None:
        if section.title.casefold() == "default":
            for entry in section.entries:
                with about(entry.where):
                    key = choose(entry.key, [key for keys in _KEYS.values() for key in keys if key != "inherit"], "key")
                part = SYSTEM if key in _KEYS[SYSTEM] else MODE
                self._defaults[part] |= _parsed(part, [entry])
            return
        prefix, _, name = (word.strip() for word in section.title.partition("."))
        with about(section.where):
            part = choose(prefix, _KEYS, "kind of section")
            if not name:
                raise InputError(f"the section has no name: write [{part}.NAME]")
        self._sections[part].setdefault(self._find(part, name) or name, {}).update(_parsed(part, section.entries))


def _parsed(part: str, entries: Iterable[Entry]) -> _Settings:
    settings: _Settings = {}
    for entry in entries:
        with about(entry.where):
            key = choose(entry.key, _KEYS[part], "key")
            with about(key):
                setting = _Setting(_KEYS[part][key](entry.value), entry.where)
            if settings.setdefault(key, setting).value != setting.value:
                raise InputError(f"{key} already has another value, at {settings[key].where}: remove one")
    return settings


def _is_arms(file: ConfigFile) -> bool:
    return os.fspath(file).replace("\\", "/").casefold() == ARM_FILE.casefold() and not os.path.exists(file)


def _sections_of(file: ConfigFile) -> list[Section]:
    if _is_arms(file):
        return arm_sections()
    sections = read_sections(Path(file))
    if not sections:
        raise InputError(f"{file} has no [{SYSTEM}.NAME] or [{MODE}.NAME] section: is it the right file?")
    return sections


def _npu(accelerator: str) -> Npu:
    name = accelerator.lower().replace("_", "-")
    return NPUS[choose(name, NPUS, "accelerator")]


def _value(settings: Mapping[str, _Setting], key: str, default: Any) -> Any:
    return settings[key].value if key in settings else default


def _memory(npu: Npu, area: str, system: _Settings, mode: _Settings, system_name: str, mode_name: str) -> Memory:
    """Keys that are left out take Vela's values, which are not those of Arm's systems."""
    port = _PORTS.index(_value(mode, area, _PORTS[0]))
    kind = _value(system, f"axi{port}_port", "Sram")
    if kind not in _AREA_KINDS[area]:
        raise InputError(
            f"memory mode {mode_name} does not suit system {system_name}: {area} is {_PORTS[port]}, which is {kind}, "
            f"but must be {' or '.join(_AREA_KINDS[area])}; choose another --memory-mode or --system-config"
        )
    # A stored target names these keys only where they matter.
    keys = ("ports_used", "max_reads", "max_writes") if npu.ports_to(0, 2) > 1 else ()
    limits = {key: system[f"{kind}_{key}"].value for key in keys if f"{kind}_{key}" in system}
    return Memory(
        kind,
        port,
        clock_scale=_value(system, f"{kind}_clock_scale", 1.0),
        burst_bytes=_value(system, f"{kind}_burst_length", 1),
        read_latency=_value(system, f"{kind}_read_latency", 0),
        write_latency=_value(system, f"{kind}_write_latency", 0),
        **limits,
    )
