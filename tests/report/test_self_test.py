"""The generated self-test, compiled, with the simulator in the board's place."""

import ctypes
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from devkit.builder import Builder
from devkit.simulation import machine_for
from ethos_cp.cli import main
from ethos_cp.formats.sandbox import has_micro
from ethos_cp.formats.tflite import read, read_image
from ethos_cp.formats.tflite.reference.cpu import Cpu
from ethos_cp.ir.graph import Op

pytestmark = pytest.mark.skipif(shutil.which("cc") is None, reason="no C compiler")
STRICT = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]


def several_types():
    b = Builder(seed=1)
    real = b.op("QUANTIZE", [b.input((1, 6, 6, 3), "float32")], dtype="int8", quant=(0.03, -5))
    wide = b.fully_connected(b.input((1, 20), "int16"), 7)
    return b.build(b.op("DEQUANTIZE", [b.conv(real, 5, 3)], dtype="float32"), wide)


def with_state():
    b = Builder(seed=1)
    x = b.input((1, 16), quant=(0.05, 0))
    state = b.variable(x.shape, "int8", (0.1, 0))
    total = b.add(x, state, quant=(0.1, 0))
    b.ops.append(Op("RELU", (total,), (state,)))
    return b.build(total)


class Board:
    def __init__(self, folder, model):
        (folder / "net.tflite").write_bytes(model)
        assert main([folder / "net.tflite", "--emit-c", "--self-test", "--output-dir", folder]) == 0
        source, library = folder / "net_vela.c", folder / "net.so"
        subprocess.run(["cc", "-std=c99", *STRICT, "-shared", "-fPIC", source, "-o", library], check=True)
        subprocess.run(["cc", "-x", "c++", *STRICT, "-fsyntax-only", source], check=True)
        self.library, self.file = ctypes.CDLL(str(library)), (folder / "net_vela.tflite").read_bytes()

    def test(self, spoil=lambda run, outputs: 0, forgets=False):
        image = read_image(self.file)
        inputs, outputs = ([np.zeros(t.shape, t.dtype) for t in side] for side in (image.inputs, image.outputs))
        machines = []

        def invoke(_):
            fresh = forgets or not machines
            machines.append(machine_for(image, Cpu(read(self.file), has_micro()).run_op) if fresh else machines[0])
            for output, found in zip(outputs, machines[-1].run(inputs), strict=True):
                output[...] = found
            return spoil(len(machines), outputs)

        sides = [(ctypes.c_void_p * len(side))(*(array.ctypes.data for array in side)) for side in (inputs, outputs)]
        return self.library.net_self_test_run(*sides, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(invoke), None)


def test_right_outputs_pass_and_one_wrong_bit_names_its_run(tmp_path):
    board = Board(tmp_path, several_types())
    assert board.test() == 0
    for wrong_run, wrong_output, byte in ((1, 0, 0), (4, 1, -1)):

        def flip(run, outputs, wrong_run=wrong_run, wrong_output=wrong_output, byte=byte):
            outputs[wrong_output].reshape(-1).view(np.uint8)[byte] ^= run == wrong_run
            return 0

        assert board.test(flip) == wrong_run
    assert board.test(lambda run, _: run == 3) == 3


def test_a_runtime_that_loses_state_fails_in_the_second_run(tmp_path):
    board = Board(tmp_path, with_state())
    assert (board.test(), board.test(forgets=True)) == (0, 2)


def test_an_operator_with_no_reference_is_refused_and_nothing_is_written(tmp_path, capsys):
    b = Builder()
    x = b.conv(b.input((1, 4, 4, 2)), 2)
    b.ops.append(Op("CUSTOM", (x,), (result := replace(x, name="result"),), custom_code="Mine"))
    (tmp_path / "net.tflite").write_bytes(b.build(result))
    assert main([tmp_path / "net.tflite", "--self-test", "--output-dir", tmp_path / "out"]) == 2
    assert "Mine: leave --self-test out" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
