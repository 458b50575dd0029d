"""Runs Vela, whose files are the simulator's independent evidence."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from devkit.targets import system_for
from ethos_cp.formats.registry import CONTAINERS, usual_container


class VelaRequest(NamedTuple):
    npu: str = "ethos-u55-128"
    memory_mode: str = "Shared_Sram"
    optimise: str = "Performance"
    legacy_core: bool = False


def compile_with_vela(source: bytes, build: VelaRequest) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        container = usual_container(source)
        name = "model.tosa" if container == "raw" else "model.tflite"
        Path(folder, name).write_bytes(source)
        command = [sys.executable, "-m", "ethosu.vela", name, "--output-dir", ".", "--config", "Arm/vela.ini"]
        command += ["--output-format", container]
        command += ["--system-config", system_for(build.npu, build.memory_mode)]
        command += ["--accelerator-config", build.npu, "--memory-mode", build.memory_mode, "--optimise", build.optimise]
        command += ["--debug-force-legacy-core"] * build.legacy_core
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return Path(folder, f"model_vela{CONTAINERS[container].suffix}").read_bytes()
