"""A closed or full stream, or a lack of memory, is no internal error."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from devkit.bundled import MODELS
from tests.formats.samples import small_model

needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def compile_with(redirection, folder):
    (folder / "net.tflite").write_bytes(small_model())
    script = f'"$0" -m ethos_cp net.tflite --verbose-all {redirection}'
    return subprocess.run(["sh", "-c", script, sys.executable], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "| true", pytest.param("2>/dev/full", marks=needs_full_device)])
def test_a_stream_that_nobody_reads_does_not_stop_a_compile(tmp_path, redirection):
    result = compile_with(redirection, tmp_path)
    assert result.returncode == 0 and "error" not in result.stderr.lower()
    assert (tmp_path / "output/net_vela.tflite").exists()


@needs_full_device
def test_a_full_standard_output_is_named(tmp_path):
    result = compile_with(">/dev/full", tmp_path)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("ethos-cp: error: cannot write to standard output: No space left")


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory")])
def test_running_out_of_memory_is_named(refusal, monkeypatch, error):
    def exhausted(*_):
        raise error

    monkeypatch.delenv("ETHOS_CP_DEBUG")
    monkeypatch.setattr("ethos_cp.pipeline.compiler.emit", exhausted)
    assert refusal("net.tflite", status=1).startswith("ethos-cp: error: this computer ran out of memory")


def test_a_plain_compile_does_not_load_pandas(tmp_path):
    script = "import sys; from ethos_cp.cli import main; sys.exit(main() or 'pandas' in sys.modules)"
    command = [sys.executable, "-c", script, MODELS / "tiny_keywords.tflite", f"--output-dir={tmp_path}"]
    assert subprocess.run(command, capture_output=True).returncode == 0
