"""Runs Vela, where it is installed, as a separate process. Only comparisons use it."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from ethos_cp.analysis.figures import Row
from ethos_cp.errors import InputError, UnmetRequestError
from ethos_cp.formats.registry import CONTAINERS, usual_container
from ethos_cp.hw.config_arm import ARM_FILE
from ethos_cp.hw.target import Target
from ethos_cp.npu.registry import backend_for
from ethos_cp.options import Options

BUDGETS_BETWEEN = 4


def vela_command() -> list[str]:
    if importlib.util.find_spec("ethosu") and importlib.util.find_spec("ethosu.vela"):
        return [sys.executable, "-m", "ethosu.vela"]
    if (program := shutil.which("vela")) and not _is_ours(program):
        return [program]
    raise InputError("Vela is not installed: run `pip install ethos-u-vela`, or compare with a file that it made")


def _is_ours(program: str) -> bool:
    """Build scripts reach this compiler through a link named vela."""
    return Path(program).resolve().stem == "ethos-cp"


def shared_flags(target: Target, options: Options, config_files: Sequence[str] = ()) -> list[str]:
    """The flags that ask either compiler for this target, goal and budget."""
    files = [os.path.abspath(name) if os.path.exists(name) else name for name in config_files or [ARM_FILE]]
    return [
        *(f"--config={name}" for name in files),
        f"--accelerator-config={target.npu.name}",
        f"--system-config={target.system_config}",
        f"--memory-mode={target.memory_mode}",
        *["--optimise=Size"] * (options.optimise == "Size"),
        *["--disable-chaining"] * (not options.allows("chains")),
        *([] if options.arena_cache_size is None else [f"--arena-cache-size={options.arena_cache_size}"]),
    ]


def build_with_vela(source: bytes, target: Target, options: Options, config_files: Sequence[str] = ()) -> bytes:
    container = usual_container(source)
    name = "model.tosa" if container == "raw" else "model.tflite"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(source)
        command = [*vela_command(), name, "--output-dir=.", f"--output-format={container}"]
        command += shared_flags(target, options, config_files)
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        output = Path(folder, f"model_vela{CONTAINERS[container].suffix}")
        if done.returncode or not output.exists():
            last_line = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
            raise UnmetRequestError(f"Vela failed with status {done.returncode} ({last_line}): compare without it")
        return output.read_bytes()


def spread_of_builds(target: Target, figures_of: Callable[[Options], Row]) -> list[Row]:
    """Vela's default build, its Size builds, and evenly spaced budgets between their sizes."""
    ends = [figures_of(Options()), figures_of(Options(optimise="Size"))]
    if backend_for(target, Options()).capabilities.limits.chain_members > 1:
        # Vela never stripes a chain, so it may need less SRAM without them.
        ends.append(figures_of(Options(optimise="Size", disable=("chains",))))
    low, *_, high = sorted(build["sram_bytes"] for build in ends)
    sizes = {low + (high - low) * step // (BUDGETS_BETWEEN + 1) for step in range(1, BUDGETS_BETWEEN + 1)}
    return ends + [figures_of(Options(arena_cache_size=size)) for size in sorted(sizes - {low, high})]
