import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ethos_cp.formats.files import MAX_FILE_BYTES
from ethos_cp.formats.limits import MAX_OPERATORS
from ethos_cp.formats.tflite import write_graph
from ethos_cp.ir.graph import Graph, Op, Tensor
from tests.formats.samples import edited, small_model


def keras_archive():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("metadata.json", '{"keras_version": "3"}')
    return archive.getvalue()


def float_model():
    x, y = (Tensor(name, (1, 4), "float32") for name in "xy")
    weights = Tensor("w", (4, 4), "float32", data=np.eye(4, dtype="float32"))
    return write_graph(Graph((Op("FULLY_CONNECTED", (x, weights, None), (y,)),), (x,), (y,)))


def changed(pick, **fields):
    return lambda: edited(small_model(), lambda model: vars(pick(model.subgraphs[0])).update(fields))


def reading_output_of(reader, writer):
    def edit(model):
        operators = model.subgraphs[0].operators
        operators[reader].inputs[0] = operators[writer].outputs[0]

    return lambda: edited(small_model(), edit)


def too_many_operators():
    def edit(model):
        model.subgraphs[0].operators = [type(model.subgraphs[0].operators[0])()] * (MAX_OPERATORS + 1)

    return edited(small_model(), edit)


BAD_MODELS = {
    "is empty": lambda: b"",
    "truncated": lambda: small_model()[:700],
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "ONNX": lambda: b"\x08\x08\x12\x07pytorch\x1a\x032.1:\x10",
    "Keras HDF5": lambda: b"\x89HDF\r\n\x1a\n" + bytes(64),
    "Keras archive": keras_archive,
    "HTML": lambda: b"\n\n<!DOCTYPE html><html lang=en>",
    "we read only 1.0": lambda: b"\x10\0\0\0TOSA" + bytes(64),
    "representative_dataset": float_model,
    "dynamic shape [1, -1, 8, 3]": changed(lambda g: g.tensors[0], shapeSignature=[1, -1, 8, 3]),
    "dynamic shape [1, 8, -1, 3]": changed(lambda g: g.tensors[0], shape=[1, 8, -1, 3]),
    "tensor 99": changed(lambda g: g.operators[1], inputs=[99]),
    "tensor -2": changed(lambda g: g, outputs=[-2]),
    "buffer 99": changed(lambda g: g.tensors[1], buffer=99),
    "operator code 99": changed(lambda g: g.operators[0], opcodeIndex=99),
    "but its buffer has": changed(lambda g: g.tensors[1], shape=[8, 9, 9, 3]),
    "scales along axis 3": changed(lambda g: g.tensors[1].quantization, quantizedDimension=3),
    "cyclic": reading_output_of(0, 2),
    "cyclic: operator 1": reading_output_of(1, 1),
    "nothing writes": changed(lambda g: g, inputs=[]),
    "no operators": changed(lambda g: g, operators=[]),
    "limit is 268,435,456": changed(lambda g: g.tensors[0], shape=[1, 30000, 30000, 3]),
    "limit is 20,000": too_many_operators,
}

BAD_FLAGS = {
    "--accelerator-config ethos-u85-64": "nearest is ethos-u",
    "--accelerator-config ethos-u55-129": "nearest is ethos-u55-128",
    "--separate-io-regions": "add --cop-format COP2",
    "--optimize Size": "nearest is --optimise",
    "--optimise speed": "Performance, Size",
    "--arena-cache-size lots": "--arena-cache-size: 'lots' is not a size",
    "--memory-mode Shared": "nearest is Shared_Sram",
    "--memory-mode Dedicated_Sram": "does not suit system",
    "--config nowhere.ini": "nowhere.ini",
    "--ignore-ops CONV2D": "nearest is CONV_2D",
    "--disable cascade": "nearest is cascades",
    "--force-block-config 8x8": "width, height and depth",
    "--cpu-tensor-alignment 24": "power of two",
    "--time-limit nan": "not a number",
    "--c-section a;b": "not a section name",
    "--c-name 9-lives": "not a C identifier",
}


@pytest.mark.parametrize("message", BAD_MODELS)
def test_a_bad_model_is_named_for_what_it_is(refusal, message):
    Path("bad.tflite").write_bytes(BAD_MODELS[message]())
    said = refusal("bad.tflite")
    assert message in said
    assert "bad.tflite" in said


@pytest.mark.parametrize("flags", BAD_FLAGS)
def test_a_bad_flag_is_refused(refusal, flags):
    assert BAD_FLAGS[flags] in refusal("net.tflite", *flags.split())


def test_a_path_that_is_no_model(refusal):
    assert "does not exist" in refusal("missing.tflite")
    assert "is a directory" in refusal(".")
    assert "give a model" in refusal()
    assert "nearest is verify" in refusal("verfy", "a", "b")


def test_a_huge_file_is_refused_unread(refusal):
    os.truncate("net.tflite", MAX_FILE_BYTES + 1)
    assert "limit is 256 MiB" in refusal("net.tflite")


def test_a_compiled_model_is_not_compiled_again(build, refusal):
    build()
    assert "already compiled" in refusal("output/net_vela.tflite", "--accelerator-config", "ethos-u55-32")


def test_verify_and_inspect_say_when_files_are_the_wrong_way_round(build, refusal):
    build()
    assert "already compiled" in refusal("verify", "output/net_vela.tflite", "net.tflite")
    assert "not compiled" in refusal("verify", "net.tflite", "net.tflite")
    assert "not compiled" in refusal("inspect", "net.tflite")
    assert "numpy.save" in refusal("verify", "net.tflite", "output/net_vela.tflite", "--inputs", "net.tflite")


def test_an_unwritable_folder_is_found_before_compiling(refusal, monkeypatch):
    monkeypatch.setattr("ethos_cp.api.compile", lambda *_, **__: pytest.fail("compiled first"))
    assert "cannot write to" in refusal("net.tflite", "--output-dir", "net.tflite/below")
    Path("output/net_plan.json").mkdir(parents=True)
    assert "a directory has that name" in refusal("net.tflite")


def test_a_fault_of_ours_is_one_line_too(refusal, monkeypatch):
    monkeypatch.delenv("ETHOS_CP_DEBUG")
    monkeypatch.setattr("ethos_cp.api.compile", lambda *_: 1 / 0)
    assert "internal error: ZeroDivisionError" in refusal("net.tflite", status=1)


def test_a_full_disk_leaves_the_last_build_whole(build, refusal, monkeypatch):
    build()
    before = {path: path.read_bytes() for path in Path("output").iterdir()}
    write_bytes, written = Path.write_bytes, []

    def fill_up(path, data):
        written.append(write_bytes(path, data[:10]))
        if len(written) == 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert "No space" in refusal("net.tflite", "--accelerator-config", "ethos-u55-32")
    assert {path: path.read_bytes() for path in Path("output").iterdir()} == before
