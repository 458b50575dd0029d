import re
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ethos_cp.errors import InputError
from ethos_cp.hw.config import MODE, SYSTEM, Catalogue, load_target
from ethos_cp.hw.config_values import parse_size
from ethos_cp.hw.target import Memory

SYSTEM_SECTION = """[System_Config.Board]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_burst_length=32
Sram_read_latency=16
Sram_write_latency=8
OffChipFlash_clock_scale=0.25
OffChipFlash_burst_length=128
OffChipFlash_read_latency=64
"""
PARENT = "[Memory_Mode.Base]\nconst_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0\narena_cache_size=1\n"
CHILD = "[Memory_Mode.Small]\ninherit=Memory_Mode.Base\narena_cache_size=40960\n"
CLEAN = SYSTEM_SECTION + PARENT + CHILD

EDITS = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "Windows-1252": f"; r\u00e9glage \u2013 64 \u00b5s\n{CLEAN}".encode("cp1252"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows-1252 no-break spaces": CLEAN.replace("=", "\u00a0=\u00a0").encode("cp1252"),
    "Shift JIS comment": f"; \u8a2d\u5b9a\u3001\u30e1\u30e2\u30ea\n{CLEAN}".encode("shift_jis"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "# comments": CLEAN.replace("\n", "\n# note = [x]\n"),
    "inline comments": CLEAN.replace("\n", " ; why\n").replace("Sram ; why", "Sram # why"),
    "lower case": CLEAN.lower().replace("board", "Board").replace("small", "Small"),
    "upper case": CLEAN.upper().replace("BOARD", "Board").replace("SMALL", "Small"),
    "colons": CLEAN.replace("=", ": "),
    "indents and spaces": CLEAN.replace("=", " = ").replace("\n", "\n\t"),
    "parent after child": SYSTEM_SECTION + CHILD + PARENT,
    "inherit last": f"{SYSTEM_SECTION}{PARENT}[Memory_Mode.Small]\narena_cache_size=40960\ninherit=Memory_Mode.Base",
    "hex": CLEAN.replace("40960", "0xA000"),
    "kibibytes": CLEAN.replace("40960", "40K"),
    "repeated key": f"{CLEAN}arena_cache_size=40K\n",
    "DEFAULT section": "[DEFAULT]\ncore_clock=400e6\n" + CLEAN.replace("core_clock=400e6\n", ""),
    "parent among Arm's": SYSTEM_SECTION + CHILD.replace("Base", "Shared_Sram"),
}

MISTAKES = {
    "key": (CLEAN.replace("size=40960", "sise=40960"), "line 19: unknown key.*nearest is arena_cache_size"),
    "section": (CLEAN.replace("[Memory_Mode.S", "[Memory_Mod.S"), "line 17: .*nearest is Memory_Mode"),
    "parent": (CLEAN.replace("=Memory_Mode.Base", "=Memory_Mode.Bse"), "line 18: .*nearest is Memory_Mode.Base"),
    "value": (CLEAN.replace("=Sram", "=Srom"), "line 3: axi0_port.*nearest is Sram"),
    "size": (CLEAN.replace("40960", "-4"), "line 19: .*not a size"),
    "number": (CLEAN.replace("0.25", "0,25"), "line 9: .*not a number"),
    "zero speed": (CLEAN.replace("0.25", "0"), "line 9: .*not a number from"),
    "loop": (CLEAN.replace("arena_cache_size=1\n", "inherit=Memory_Mode.Small\n"), "line 1[68]: inherit makes a loop"),
    "conflict": (f"{CLEAN}arena_cache_size=8\n", "line 20: .*another value.*line 19"),
    "no header": (f"core_clock=1\n{CLEAN}", r"line 1: expected \[System_Config"),
    "no clock": (CLEAN.replace("core_clock=400e6\n", ""), "no core_clock"),
    "arena in flash": (CLEAN.replace("arena_mem_area=Axi0", "arena_mem_area=Axi1"), "must be Sram or Dram"),
    "empty": ("", "has no .*section"),
    "binary": (b"\x1c\0\0\0TFL3\0\0\0\0\x81", "not a configuration file"),
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ini")

    def load(*contents, system="Board", mode="Small"):
        paths = [folder / f"board{number}.INI" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_target("ethos-u55-64", system, mode, paths)

    return load


def test_a_clean_file_gives_its_values(load):
    target = load(CLEAN)
    assert (target.core_clock, target.arena_cache_size, target.has_cache) == (400e6, 40960, False)
    assert target.constants == Memory("OffChipFlash", 1, 0.25, 128, 64, 0)
    assert target.arena == Memory("Sram", 0, 1.0, 32, 16, 8)


@pytest.mark.parametrize("edit", EDITS)
def test_an_ordinary_edit_changes_nothing(load, edit):
    assert load(EDITS[edit]) == load(CLEAN)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(load, mistake):
    content, message = MISTAKES[mistake]
    with pytest.raises(InputError, match=message):
        load(content)


def test_files_combine_and_the_last_one_wins(load):
    assert load((SYSTEM_SECTION + CHILD).rstrip(), PARENT) == load(CLEAN)
    assert load(CLEAN, "[Memory_Mode.Small]\narena_cache_size=1M").arena_cache_size == 1 << 20


def test_a_file_replaces_arms_section_of_the_same_name(load):
    name = "Ethos_U55_High_End_Embedded"
    assert load(f"[System_Config.{name}]\ncore_clock=2e8", system=name, mode="Sram_Only").arena.burst_bytes == 1


def test_a_wrong_or_missing_name_is_refused(load):
    with pytest.raises(InputError, match="nearest is Board"):
        load(CLEAN, system="Bord")
    with pytest.raises(InputError, match=r"--memory-mode.*Base, Small"):
        load(CLEAN, mode=None)


def test_the_defaults_are_velas():
    u55, u65 = load_target(), load_target("ethos-u65-512")
    assert (u55.npu.macs, u55.system_config, u55.memory_mode) == (256, "Ethos_U55_High_End_Embedded", "Shared_Sram")
    assert (u65.system_config, u65.arena_cache_size, u65.has_cache) == ("Ethos_U65_Client_Server", 393216, True)


def test_the_built_in_systems_equal_those_that_vela_ships():
    shipped = [str(files("ethosu.config_files") / "Arm" / "vela.ini")]
    names = Catalogue(["Arm/vela.ini"]).listed
    assert set(names[SYSTEM]) == set(Catalogue(shipped).listed[SYSTEM])
    pairs = [(system, "Shared_Sram") for system in names[SYSTEM]] + [("Ethos_U65_Mid_End", m) for m in names[MODE]]
    for pair in pairs:
        npu = "ethos-u85-256" if "U85" in pair[0] else "ethos-u65-256"
        assert load_target(npu, *pair) == load_target(npu, *pair, shipped)


@pytest.mark.parametrize(("text", "size"), [("0x9c40", 40000), ("64K", 65536), ("1.5 MiB", 1572864), ("16b", 16)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "40.000", "1.5", "40,000", "K", "64Q"])
def test_an_ambiguous_size_is_refused(text):
    with pytest.raises(InputError):
        parse_size(text)


@settings(max_examples=200)
@given(st.integers(0, len(CLEAN)), st.integers(0, 20), st.binary(max_size=8) | st.sampled_from(CLEAN.encode().split()))
def test_any_damage_gives_a_target_or_a_message(load, start, length, insert):
    clean = CLEAN.encode()
    try:
        assert load(clean[:start] + insert + clean[start + length :]).core_clock >= 1
    except InputError as error:
        assert re.search("board0|Board|Small", str(error))
