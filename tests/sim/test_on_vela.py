"""The simulator earns its trust on streams that another compiler wrote."""

from dataclasses import replace

import pytest

from devkit.builder import Builder
from devkit.targets import U85_NPUS
from devkit.vela_builds import VelaRequest, compile_with_vela
from ethos_cp.formats.sandbox import Runtime, infer
from ethos_cp.formats.tflite import read_image
from ethos_cp.ir.program import BuiltIn, Scaled, Upscale
from ethos_cp.sim.commands import KernelCommand
from ethos_cp.sim.u55.decode import decode
from ethos_cp.verify import judge, run_reference, verify


def sampler(dtype):
    """Many operators side by side, so that none hides another's error."""
    b = Builder(dtype, seed=2)
    x = b.input((1, 18, 20, 19))
    y = b.conv(x, 19, 3, activation="RELU6")
    outputs = [b.conv(x, 37, (5, 6), dilation=2), b.conv(y, 1), b.depthwise(y, (11, 9), 3), b.fully_connected(y, 10)]
    outputs += [b.max_pool(x, 3, 2, "SAME"), b.average_pool(x, 3, 1, "SAME"), b.average_pool(x, 2)]
    outputs += [b.add(x, y), b.sub(b.random((19,)), y), b.sub(y, b.random((1,))), b.unary("ABS", x)]
    outputs += [b.binary(kind, x, b.random((19,), quant=x.quantisation)) for kind in ("MINIMUM", "MAXIMUM")]
    outputs += [b.unary("TANH", x), b.unary("LOGISTIC", x), b.leaky_relu(x, quant=x.quantisation)]
    outputs += [b.resize("RESIZE_NEAREST_NEIGHBOR", y, (36, 40)), b.transpose(y, (0, 2, 1, 3))]
    return b.build(*outputs, *([b.softmax(x)] if dtype == "int8" else []))


@pytest.fixture(scope="module")
def builds():
    targets = [
        ("int8", VelaRequest("ethos-u55-32", "Shared_Sram", "Size")),
        ("int16", VelaRequest("ethos-u55-64", "Sram_Only")),
        ("int8", VelaRequest("ethos-u55-128", "Dedicated_Sram", legacy_core=True)),
        ("int16", VelaRequest("ethos-u55-256", "Shared_Sram", "Size")),
        ("int16", VelaRequest("ethos-u65-256", "Dedicated_Sram")),
        ("int8", VelaRequest("ethos-u65-512", "Dedicated_Sram")),
    ]
    return [(build, sampler(dtype), compile_with_vela(sampler(dtype), build)) for dtype, build in targets]


def test_velas_builds_are_bit_exact_and_free_of_hazards(builds):
    for build, source, compiled in builds:
        verdict = verify(source, compiled)
        assert verdict.ok, (build, str(verdict))


@pytest.mark.parametrize("number", range(len(U85_NPUS)))
def test_velas_builds_for_u85_are_bit_exact_and_free_of_hazards(number):
    source = sampler(("int8", "int16")[number % 2])
    build = VelaRequest(U85_NPUS[number], ("Shared_Sram", "Sram_Only", "Dedicated_Sram")[number % 3])
    verdict = verify(source, compile_with_vela(source, build))
    assert verdict.ok, str(verdict)


def test_velas_int16_softmax_is_that_of_litert():
    b = Builder("int16")
    source = b.build(b.softmax(b.input((1, 18, 20, 19))))
    compiled, micro = compile_with_vela(source, VelaRequest()), run_reference(source)
    results = zip(micro.runs, infer(Runtime.LITERT, source, [], 1, micro.inputs), strict=True)
    litert = replace(micro, runs=tuple((run._replace(outputs=tuple(outputs)),) for (run,), outputs in results))
    assert judge(litert, compiled).ok and not judge(micro, compiled).ok


def test_those_builds_use_every_operation(builds):
    streams = [decode(call.payload) for _, _, compiled in builds for call in read_image(compiled).calls]
    kernels = [command for stream in streams for command in stream.commands if isinstance(command, KernelCommand)]
    assert len({kernel.operation for kernel in kernels}) == 15
    assert {kernel.built_in for kernel in kernels} == {None, *BuiltIn}
    assert {kernel.operand_scaling.scaled for kernel in kernels} == set(Scaled) - {Scaled.EACH}
    assert Upscale.NEAREST in {kernel.window.upscale for kernel in kernels}
