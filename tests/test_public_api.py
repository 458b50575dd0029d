"""Pins what users may rely on. Adding to these lists is a promise; taking from them breaks one."""

import argparse
import importlib
import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest

import ethos_cp
from ethos_cp.cli.dispatch import COMMANDS

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/python.md").read_text()

FUNCTIONS = {
    "compare": "model, target, options, against, progress",
    "compile": "model, target, options, progress",
    "explore": "model, target, options, points, progress",
    "load_target": "accelerator, system_config, memory_mode, config_files",
    "read_results": "path",
    "read_tables": "file, target",
    "rebuild": "model, plan, target, options",
    "sweep": "models, targets, budgets, options, executor, measure, progress",
}
MEMBERS = {
    "Comparison": "builds layers tables",
    "Compilation": """model plan_json tables sram_bytes floor_bytes cycles predicted_cycles status objective bound notes
        target options""",
    "Front": "points compilations knee",
    "Options": """optimise arena_cache_size max_cycles max_flash solver time_limit preserve_inputs ignore_ops
        require_npu conservative disable force_block_config block_config_limit max_block_dependency allocation_alignment
        cpu_tensor_alignment tensor_allocator prove tensor_arena_size integer_io runtime_state signature
        allow_float cop_format separate_io_regions""",
    "Tables": "summary layers kernels buffers shram luts dmas cpu_ops solve",
    "Target": "npu system_config memory_mode core_clock arena_cache_size",
}
OTHERS = ("BudgetError", "EthosCpError", "InputError", "InternalError", "UnmetRequestError", "__version__")

TARGET = "accelerator-config config memory-mode system-config"
SHARED = f"""{TARGET}
    allocation-alignment arena-cache-size block-config-limit cascading conservative cpu-tensor-alignment disable
    disable-chaining disable-fwd
    disable-buffering disable-cascading disable-ifm-reuse force-block-config ifm-ofm-overlap
    ifm-streaming ignore-ops max-block-dependency nhcwb16-between-cascaded-passes output-dir
    preserve-inputs prove require-npu solver tensor-allocator time-limit
    cop-format separate-io-regions allow-float integer-io runtime-state signature tensor-arena-size"""
FLAGS = {
    "compile": f"""{SHARED}
        api-version batch-size c-name c-section cache-bias-scale-tensor debug-force-legacy-core
        debug-force-regor dram-bandwidth emit-c enable-debug-db
        experimental-softmax-int16-neg-exp-range force-symmetric-int-weights
        global-memory-clock-scale hillclimb-max-iterations inter-pass-cycle-delay
        keep-scale-placement list-config-files list-configs max-cycles max-flash memory-map optimise
        output-format pareto-metric permanent-storage plan recursion-limit report
        self-test show-cpu-operations show-minimum-possible-allocation
        show-subgraph-io-summary supported-ops-report timing verbose-all verbose-allocation
        verbose-config verbose-cycle-estimate verbose-graph verbose-high-level-command-stream
        verbose-operators verbose-packing verbose-pareto-frontier-schedules verbose-performance
        verbose-progress verbose-quantization verbose-register-command-stream verbose-schedule
        verbose-tensor-format verbose-tensor-purpose verbose-weights weight-estimation-scaling""",
    "verify": "input inputs runs seed",
    "inspect": f"{TARGET} json",
    "explore": f"{SHARED} against points vela",
    "compare": f"{SHARED} against max-cycles max-flash optimise vela",
}


def test_the_names_are_the_documented_ones():
    assert sorted(ethos_cp.__all__) == sorted([*FUNCTIONS, *MEMBERS, *OTHERS])
    assert all(getattr(ethos_cp, name) and f"`{name}" in PAGE for name in ethos_cp.__all__)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_parameters(name):
    assert ", ".join(inspect.signature(getattr(ethos_cp, name)).parameters) == FUNCTIONS[name]
    assert f"`{name}({FUNCTIONS[name]})`" in PAGE


def test_the_reference_keeps_its_own_module():
    from ethos_cp.verify import run_reference

    parameters = "source, inputs, runs, seed, use_micro"
    assert ", ".join(inspect.signature(run_reference).parameters) == parameters
    assert f"`ethos_cp.verify.run_reference({parameters})`" in PAGE
    reference = run_reference((ROOT / "models/tiny_mobilenet.tflite").read_bytes(), runs=2)
    assert len(reference.inputs) == len(reference.outputs) == 2


def test_executorch_is_one_function_that_loads_without_torch():
    from ethos_cp.executorch import lower

    parameters = "program, compile_spec, options, other_partitioners, additional_checks, edge_options"
    assert ", ".join(inspect.signature(lower).parameters) == parameters
    assert f"`ethos_cp.executorch.lower({parameters})`" in PAGE
    with pytest.raises(ethos_cp.InputError, match=r"pip install 'ethos-cp\[executorch\]'"):
        lower(None, None)


@pytest.mark.parametrize("name", MEMBERS)
def test_members(name):
    kind, (row,) = getattr(ethos_cp, name), re.findall(rf"^\| `{name}` \|.*", PAGE, re.MULTILINE)
    for member in MEMBERS[name].split():
        assert member in {*dir(kind), *(field.name for field in fields(kind))}
        assert f"`{member}" in row


@pytest.mark.parametrize("command", COMMANDS)
def test_flags(command):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"ethos_cp.cli.{command}").add_arguments(parser)
    assert sorted(parser._option_string_actions) == sorted(f"--{flag}" for flag in FLAGS[command].split())


@pytest.mark.parametrize("page", ["python.md", "analysis.md"])
def test_the_examples_run(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(example, {"__name__": "example"})
    assert "cycles" in capsys.readouterr().out
