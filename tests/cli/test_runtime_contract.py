"""Holds our files to what TensorFlow Lite Micro and Arm's driver need, reading them with none of our own code."""

import struct
from functools import cache

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import ethos_cp
from devkit.builder import Builder
from devkit.targets import target_for
from ethos_cp.options import Options

CACHE_BYTES = 8192

# The CONFIG register of each NPU: product, SHRAM KiB, stream version 0, log2 of the MACs, and no custom DMA.
CONFIG_WORDS = {
    ("ethos-u55-32", "Sram_Only"): 0x00001005,
    ("ethos-u55-64", "Shared_Sram"): 0x00001006,
    ("ethos-u55-128", "Shared_Sram"): 0x00001807,
    ("ethos-u55-256", "Shared_Sram"): 0x00003008,
    ("ethos-u65-256", "Dedicated_Sram"): 0x10003008,
    ("ethos-u65-512", "Dedicated_Sram"): 0x10006009,
}


class File:
    def __init__(self, npu, mode):
        builder = Builder()
        first = builder.conv(builder.input((1, 9, 7, 3)), 17)
        second = builder.conv(builder.max_pool(first), 5)
        budget = CACHE_BYTES if mode == "Dedicated_Sram" else None
        options = Options(ignore_ops=("MAX_POOL_2D",), arena_cache_size=budget)
        self.data = ethos_cp.compile(builder.build(second, first), target_for(npu, mode), options).model
        self.config_word, self.has_cache = CONFIG_WORDS[npu, mode], budget is not None
        self.model = model = schema.ModelT.InitFromPackedBuf(self.data)
        self.graph = model.subgraphs[0]
        codes = [code.customCode in (b"ethos-u", "ethos-u") for code in model.operatorCodes]
        self.calls = [op for op in self.graph.operators if codes[op.opcodeIndex]]
        (plan,) = (m for m in model.metadata if m.name in (b"OfflineMemoryAllocation", "OfflineMemoryAllocation"))
        self.plan = model.buffers[plan.buffer].data.view("<i4").tolist()
        self.offsets = self.plan[3:]

    def contents(self, tensor):
        return self.model.buffers[self.graph.tensors[tensor].buffer].data

    def size_bytes(self, tensor):
        return int(np.prod(self.graph.tensors[tensor].shape))


compiled = cache(File)


@pytest.fixture(params=CONFIG_WORDS, ids="-".join)
def file(request):
    return compiled(*request.param)


def test_each_segment_is_one_custom_operator_with_four_leading_inputs(file):
    assert (len(file.calls), len(file.graph.operators)) == (2, 3)
    for call in file.calls:
        assert file.model.operatorCodes[call.opcodeIndex].builtinCode == schema.BuiltinOperator.CUSTOM
        assert bytes(call.customOptions) == b"\x01\x04\x01"
        assert flexbuffers.Loads(bytes(call.customOptions)) == 1
        leading = [file.graph.tensors[index] for index in call.inputs[:4]]
        assert [(tensor.type, len(tensor.shape)) for tensor in leading] == [(schema.TensorType.UINT8, 1)] * 4
        assert [file.contents(index) is not None for index in call.inputs[:4]] == [True, True, False, False]
        assert call.intermediates is None
        assert max(len(call.inputs), len(call.outputs)) <= 16


def test_segments_share_one_constants_tensor(file):
    assert len({call.inputs[1] for call in file.calls}) == 1


def test_the_plan_has_an_offset_for_every_tensor(file):
    assert file.plan[:3] == [0, 1, len(file.graph.tensors)]
    assert [offset == -1 for offset in file.offsets] == [file.contents(i) is not None for i in range(file.plan[2])]


def test_scratch_starts_the_arena_and_covers_the_real_tensors(file):
    for call in file.calls:
        scratch = call.inputs[2]
        assert file.offsets[scratch] == 0
        for tensor in (*call.inputs[4:], *call.outputs):
            assert 0 <= file.offsets[tensor] <= file.size_bytes(scratch) - file.size_bytes(tensor)


def test_fast_scratch_fits_the_fast_memory_or_is_the_scratch(file):
    for call in file.calls:
        if file.has_cache:
            assert call.inputs[3] != call.inputs[2]
            assert file.size_bytes(call.inputs[3]) <= CACHE_BYTES
        else:
            assert call.inputs[3] == call.inputs[2]


def test_every_base_address_is_aligned(file):
    start = np.frombuffer(file.data, np.uint8).ctypes.data
    assert {(buffer.data.ctypes.data - start) % 16 for buffer in file.model.buffers if buffer.data is not None} == {0}
    assert {file.offsets[tensor] % 16 for call in file.calls for tensor in (*call.inputs[2:], *call.outputs)} == {0}


def test_the_payload_passes_the_drivers_checks(file):
    for call in file.calls:
        payload = bytes(file.contents(call.inputs[0]))
        assert len(payload) == file.size_bytes(call.inputs[0])
        assert len(payload) % 4 == 0
        assert struct.unpack_from("<4s6I", payload) == (b"COP1", 0x00100001, file.config_word, 0x10066001, 5, 5, 5)
        action, high, low = struct.unpack_from("<BBH", payload, 28)
        assert (action, 32 + 4 * (high << 16 | low)) == (2, len(payload))
        assert payload[-4:] == b"\0\0\xff\xff"  # STOP
