import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ethos_cp
from devkit.builder import Builder
from devkit.simulation import decode
from ethos_cp.cli.vela_flags import IDLE_FLAGS
from ethos_cp.errors import InputError
from ethos_cp.formats.registry import read_compiled
from ethos_cp.formats.tflite import read_image
from ethos_cp.hw.config import MODE, SYSTEM, Catalogue, load_target
from ethos_cp.options import Options
from ethos_cp.sim.commands import KernelCommand
from ethos_cp.verify import judge, run_reference
from ethos_cp.version import VERSION
from tests.formats.samples import edited, small_model

ROOT = Path(__file__).parents[2]
COMPILED = Path("output/net_vela.tflite")
SUMMARY = Path("output/net_summary_Ethos_U55_High_End_Embedded.csv")
LAYERS = Path("output/net_per-layer.csv")
U65_CACHE = ("--accelerator-config", "ethos-u65-256")

FLAGS_TO_OPTIONS = {
    "--optimise size": {"optimise": "Size"},
    "--arena-cache-size=64K --max-flash 0x10000": {"arena_cache_size": 65536, "max_flash": 65536},
    "--max-cycles 1e6 --time-limit 2.5": {"max_cycles": 1000000, "time_limit": 2.5},
    "--preserve-inputs --require-npu": {"preserve_inputs": True, "require_npu": True},
    "--ignore-ops add,MUL --ignore-ops SUB": {"ignore_ops": ["ADD", "MUL", "SUB"]},
    "--cascading False": {"disable": ["cascades"]},
    "--ifm-streaming False --disable-buffering": {"disable": ["buffering", "cascades"]},
    "--disable-cascading --disable order": {"disable": ["cascades", "order"]},
    "--disable-ifm-reuse": {"disable": ["in-place", "overlap"]},
    "--nhcwb16-between-cascaded-passes False": {"disable": ["nhcwb16"]},
    "--force-block-config 4x2x8 --block-config-limit 3": {"force_block_config": [2, 4, 8], "block_config_limit": 3},
    "--max-block-dependency 0 --tensor-allocator Greedy": {"max_block_dependency": 0, "tensor_allocator": "Greedy"},
    "--allocation-alignment 32 --cpu-tensor-alignment 64": {"allocation_alignment": 32, "cpu_tensor_alignment": 64},
    "--cascading True --block-config-limit 0 --tensor-allocator HillClimb --cop-format COP1": {"block_config_limit": 0},
}

DUMPS = {
    "--verbose-config": "burst",
    "--verbose-graph": "= MAX_POOL_2D(",
    "--verbose-quantization": "Zero point",
    "--verbose-schedule": "Block",
    "--verbose-allocation": "Address",
    "--verbose-performance": "Staging Usage",
    "--verbose-cycle-estimate": "SRAM Access cycles",
    "--verbose-weights": "Encoded",
    "--verbose-high-level-command-stream": "x8x3 -> ",
    "--verbose-register-command-stream": "ofm      r1+",
    "--show-subgraph-io-summary": "NPU segment 0 input",
    "--show-minimum-possible-allocation": "Minimum possible allocation",
    "--timing": "Compile time",
}


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def figure(label, text):
    return float(re.search(rf"^{label} +=? *([\d.,]+)", text, re.MULTILINE)[1].replace(",", ""))


def python(*words):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


def test_the_default_command_compiles_a_file_that_verifies(run):
    assert run("net.tflite").status == 0
    assert {path.name for path in Path("output").iterdir()} == {COMPILED.name, SUMMARY.name, "net_plan.json"}
    assert json.loads(Path("output/net_plan.json").read_text())["solver"]["status"] in ("optimal", "feasible")
    assert run("compile", "--output-dir=again", "net.tflite").status == 0
    assert Path("again/net_vela.tflite").read_bytes() == COMPILED.read_bytes()
    assert run("verify", "net.tflite", COMPILED).status == 0


def test_verify_takes_the_users_inputs_and_fails_on_a_difference(run, build):
    build()
    np.save("x.npy", np.random.default_rng(0).integers(-128, 128, (3, 1, 8, 8, 3), "int8"))
    assert "in 3 runs" in run("verify", "net.tflite", COMPILED, "--inputs", "x.npy").out
    Path("other.tflite").write_bytes(edited(small_model(), lambda model: model.buffers[1].data.fill(1)))
    result = run("verify", "other.tflite", COMPILED)
    assert (result.status, "differs" in result.out) == (1, True)


def test_help_loads_no_heavy_library_and_shows_the_main_flags_first():
    script = "import sys, ethos_cp.cli as c; c.main(['--help']); print({'numpy', 'networkx'} & set(sys.modules))"
    text = python("-c", script)
    assert text.endswith("set()\n")
    assert text.index("--accelerator-config") < text.index("--arena-cache-size") < text.index("--verbose-all")
    assert python("-m", "ethos_cp", "--version") == f"{VERSION}\n"


def test_a_greedy_compile_loads_neither_pandas_nor_vela(run, tmp_path):
    script = "import sys, ethos_cp.cli as c; c.main(sys.argv[1:]); print({'pandas', 'ethosu'} & set(sys.modules))"
    flags = "--solver", "greedy", "--verbose-all", "--output-dir", tmp_path
    assert python("-c", script, tmp_path / "net.tflite", *flags).endswith("set()\n")


@pytest.mark.parametrize("flags", FLAGS_TO_OPTIONS)
def test_flags_reach_the_compiler_and_the_files_record(build, flags):
    assert build(*flags.split()).err.count("no effect") == 0
    assert read_compiled(COMPILED.read_bytes()).provenance.get("options", {}) == FLAGS_TO_OPTIONS[flags]


def kernels():
    commands = (
        command for call in read_image(COMPILED.read_bytes()).calls for command in decode(call.payload).commands
    )
    return [command for command in commands if isinstance(command, KernelCommand)]


def weight_regions():
    return {part.region for kernel in kernels() for part in kernel.weights}


def arena_addresses():
    return [*read_image(COMPILED.read_bytes()).offsets.values()]


EFFECTS = {
    "--force-block-config 4x2x16": lambda: {kernel.block for kernel in kernels()} == {(2, 4, 16)},
    "--max-block-dependency 0": lambda: {kernel.blockdep for kernel in kernels()} == {0},
    "--disable-buffering": lambda: weight_regions() == {0},
    "--nhcwb16-between-cascaded-passes False": lambda: not any(kernel.ofm.bricked for kernel in kernels()),
    "--cpu-tensor-alignment 4096": lambda: not any(address % 4096 for address in arena_addresses()),
    "--allocation-alignment 4096": lambda: not any(address % 4096 for address in arena_addresses()),
}


@pytest.mark.parametrize("flags", EFFECTS)
def test_a_flag_has_its_effect_on_the_file(build, flags):
    builder = Builder()
    x = builder.input((1, 18, 18, 5))
    y = builder.conv(builder.conv(builder.conv(x, 32), 32), 16)
    model = builder.build(y, builder.max_pool(y))
    build("--arena-cache-size", "1M", model=model)
    assert not EFFECTS[flags]()
    build("--arena-cache-size", "1M", *flags.split())
    assert EFFECTS[flags]()


@pytest.mark.parametrize("flag", DUMPS)
def test_a_dump_appears_only_on_request(build, flag):
    assert DUMPS[flag] not in build().out
    assert DUMPS[flag] in build(flag).out


def test_each_idle_flag_gets_one_line_and_changes_nothing(build):
    build()
    plain = COMPILED.read_bytes()
    notes = build(*(f"{flag}=1" if idle.takes_value else flag for flag, idle in IDLE_FLAGS.items())).err
    assert re.findall(r"note: (\S+) has no effect", notes) == list(IDLE_FLAGS)
    assert COMPILED.read_bytes() == plain


def test_symmetric_weights_are_never_forced_in_silence(refusal):
    Path("net.tflite").write_bytes(
        edited(small_model(), lambda m: m.subgraphs[0].tensors[1].quantization.zeroPoint.fill(1))
    )
    assert "would change" in refusal("net.tflite", "--force-symmetric-int-weights")


def test_velas_flags_and_columns_are_all_known(run, build):
    flags = set(re.findall(r"^  (--[\w-]+)", python("-m", "ethosu.vela", "--help"), re.MULTILINE))
    assert len(flags) > 40
    assert [flag for flag in flags if "unrecognised" in run(flag).err] == []
    python(
        "-m",
        "ethosu.vela",
        Path("net.tflite").absolute(),
        "--verbose-performance",
        "--output-dir",
        Path("vela").absolute(),
    )
    build("--verbose-performance")
    for path in (SUMMARY, LAYERS):
        theirs = list(rows(Path("vela", path.name))[0])
        assert list(rows(path)[0])[: len(theirs)] == theirs
    ours, theirs = rows(SUMMARY)[0], rows(Path("vela", SUMMARY.name))[0]
    alike = [*list(theirs)[:8], "off_chip_flash_bandwidth", "weights_storage_area", "feature_map_storage_area"]
    assert [ours[column] for column in alike] == [theirs[column] for column in alike]


def test_the_manual_lists_every_flag(run):
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("command-line.md", "moving-from-vela.md"))
    helps = "".join(run(command, "--help").out for command in ("compile", "verify", "inspect"))
    assert [
        flag for flag in {*re.findall(r"^  (--[\w-]+)", helps, re.MULTILINE), *IDLE_FLAGS} if flag not in manual
    ] == []


@pytest.mark.parametrize("mode", ["Shared_Sram", "Sram_Only"])
def test_every_report_agrees_with_the_file(run, build, mode):
    out = build("--memory-mode", mode, "--verbose-performance").out
    data = COMPILED.read_bytes()
    sram_bytes = read_image(data).arena_bytes + (len(data) if mode == "Sram_Only" else 0)
    (summary,), facts = rows(SUMMARY), json.loads(run("inspect", COMPILED, "--json").out)
    assert float(summary["sram_memory_used"]) * 1024 == facts["memory"]["bytes_by_memory"]["Sram"] == sram_bytes
    assert figure("Total SRAM used", out) == pytest.approx(sram_bytes / 1024, abs=0.006)
    assert figure("Total cycles", out) == int(summary["cycles_total"]) == facts["cycles"] > 0
    assert float(summary["inference_time"]) == pytest.approx(facts["cycles"] / 500e6)
    assert sum(int(layer["Op Cycles"]) for layer in rows(LAYERS)) == pytest.approx(facts["cycles"], abs=3)
    assert sum(int(layer["MAC Count"]) for layer in rows(LAYERS)) == int(summary["nn_macs"]) == facts["macs"]
    assert (facts["compiler"]["version"], facts["target"]["memory_mode"]) == (VERSION, mode)
    assert facts["options"] == {}


def test_inspect_needs_no_configuration_file_for_our_files(run, build):
    Path("my board.ini").write_text(
        "[System_Config.a/b]\ninherit=System_Config.Ethos_U55_Deep_Embedded\ncore_clock=7e6"
    )
    out = build("--config", "my board.ini", "--system-config", "a/b").out
    inspected = run("inspect", COMPILED).out
    assert (figure("Total cycles", inspected), figure("Accelerator clock", inspected)) == (
        figure("Total cycles", out),
        7,
    )
    assert Path("output/net_summary_a_b.csv").exists()


def test_cpu_operators_are_named_and_never_free(build, refusal):
    assert "MAX_POOL_2D" in refusal("net.tflite", "--ignore-ops", "MAX_POOL_2D", "--require-npu", status=1)
    out = build("--ignore-ops", "MAX_POOL_2D", "--verbose-performance").out
    assert (figure("CPU operators", out), figure("NPU operators", out)) == (1, 2)
    assert re.search("CPU: MAX_POOL_2D .*\n.*ignore", out)
    assert "not timed" in out
    assert [(layer["Target"], layer["Op Cycles"] == "") for layer in rows(LAYERS)][1] == ("CPU", True)
    assert rows(SUMMARY)[0]["cpu_operators"] == "1"


def test_a_model_left_wholly_on_the_cpu_has_an_arena_and_no_speed(run, build):
    out = build("--ignore-ops", "MAX_POOL_2D,CONV_2D").out
    assert figure("Total SRAM used", out) > 0
    assert "inferences/s" not in out
    assert rows(SUMMARY)[0]["inference_time"] == "nan"
    assert run("inspect", COMPILED).status == 0


def test_names_stay_text(run, build):
    name = '=cmd|"a",\x1b[2J\nTotal SRAM used 0'

    def rename(model):
        for tensor in model.subgraphs[0].tensors:
            tensor.name = name

    out = build("--verbose-all", "--ignore-ops", "MAX_POOL_2D", model=edited(small_model(), rename)).out
    for text in (out, run("inspect", COMPILED).out):
        assert "\x1b" not in text
        assert "\nTotal SRAM used 0" not in text
    assert {layer["Name"] for layer in rows(LAYERS)} == {'\'=cmd|"a",\\x1b[2J\\nTotal SRAM used 0'}


def test_spaces_commas_and_accents_in_paths(run):
    Path("net.tflite").rename("mod\u00e8le v1.2, final.tflite")
    assert run("mod\u00e8le v1.2, final.tflite", "--output-dir", "a b/\u00e7").status == 0
    (summary,) = Path("a b/\u00e7").glob("mod\u00e8le v1.2, final_summary_*.csv")
    assert rows(summary)[0]["network"] == "mod\u00e8le v1.2, final"


@pytest.mark.parametrize("flags", [(), U65_CACHE])
def test_raw_output_holds_the_same_program_without_pickle(build, flags):
    build(*flags)
    image = read_image(COMPILED.read_bytes())
    (call,), (x,), (y,) = image.calls, image.inputs, image.outputs
    COMPILED.unlink()
    build("--output-format", "raw", *flags)
    raw = dict(np.load("output/net_vela.npz", allow_pickle=False))
    assert not COMPILED.exists()
    assert (raw["cmd_data"].shape, raw["cmd_data"].tobytes()) == ((), call.payload)
    assert raw["weight_data"].tobytes() == call.constants
    assert (raw["scratch_shape"].dtype, raw["scratch_shape"].tolist()) == (np.int64, [call.scratch_bytes])
    assert raw["scratch_fast_size"] == image.cache_bytes
    assert raw["input_shape"].tolist() == [[1, 1, 1, 8, 8, 3]]
    assert [*raw["input_offset"], *raw["output_offset"]] == [image.offsets[x], image.offsets[y]]
    assert raw["output_quantization"][0]["scale"][0] == y.quantisation.scale


def test_raw_output_refuses_cpu_operators(refusal):
    flags = "--output-format", "raw", "--ignore-ops", "MAX_POOL_2D"
    assert "MAX_POOL_2D" in refusal("net.tflite", *flags, status=1)


def test_flags_that_need_no_model(run):
    assert "Arm/vela.ini" in run("--list-config-files").out
    assert "   Memory_Mode.Shared_Sram\n" in run("--list-configs", "Arm/vela.ini").out
    assert run("--supported-ops-report").status == 0
    assert "DEPTHWISE_CONV_2D" in Path("SUPPORTED_OPS.md").read_text(encoding="utf-8")


def test_progress_shows_only_on_a_terminal_and_is_wiped(build, monkeypatch):
    assert build().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    *steps, wiped, _ = build().err.split("\r")
    assert "".join(steps).strip()
    assert wiped.isspace()


def test_every_vendor_configuration_gives_a_file_that_verifies(corpus):
    reference = run_reference(small_model())
    for path in sorted((corpus / "configs").glob("*.ini")):
        listed = Catalogue([path]).listed
        for system in (name for name in listed[SYSTEM] if "U85" not in name):
            targets = []
            for mode in listed[MODE]:
                try:
                    targets.append(load_target(f"ethos-u{65 if 'U65' in system else 55}-256", system, mode, [path]))
                except InputError as error:
                    assert "does not suit" in str(error)
            assert targets, (path.name, system)
            for target in targets:
                verdict = judge(reference, ethos_cp.compile(small_model(), target, Options()).model)
                assert verdict.ok, (path.name, target, str(verdict))


def test_inspect_reads_vendors_files(corpus, run):
    for path in sorted((corpus / "compiled").glob("*.tflite")):
        facts = json.loads(run("inspect", path, "--json").out)
        assert (facts["compiler"], facts["target"]["origin"]) == (None, "assumed")
        assert facts["cycles"] > 0
        assert all("STOP" in segment["disassembly"][-1] for segment in facts["segments"])
