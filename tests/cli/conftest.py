from typing import NamedTuple

import pytest

from ethos_cp.cli import main
from tests.formats.samples import small_model


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds only net.tflite."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ETHOS_CP_DEBUG", "1")
    (tmp_path / "net.tflite").write_bytes(small_model())

    def run(*words):
        return Result(main([str(word) for word in words]), *capsys.readouterr())

    return run


@pytest.fixture
def build(run, tmp_path):
    """Compiles quickly, and insists on success."""

    def build(*flags, model=None):
        if model is not None:
            (tmp_path / "net.tflite").write_bytes(model)
        result = run("net.tflite", *flags)
        assert result.status == 0, result.err
        return result

    return build


@pytest.fixture
def refusal(run, tmp_path):
    """The message of a command that must fail in one line, and leave no trace."""

    def refusal(*words, status=2):
        before = sorted(tmp_path.rglob("*"))
        result = run(*words)
        assert (result.status, sorted(tmp_path.rglob("*"))) == (status, before), result.err
        assert status != 2 or (result.out, result.err.count("\n")) == ("", 1)
        return result.err

    return refusal
