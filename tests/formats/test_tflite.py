import random
import struct
from contextlib import suppress
from dataclasses import replace

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from ethos_cp.errors import InputError
from ethos_cp.formats.provenance import provenance_of, recorded_target
from ethos_cp.formats.registry import read_compiled
from ethos_cp.formats.tflite import read, read_image, require_compilable, write, write_graph
from ethos_cp.hw.config import load_target
from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.options import Options
from tests.formats.samples import edited, small_model


def cpu_image(source):
    return Image(source.graph.ops, source.graph.inputs, source.graph.outputs, {})


def npu_image(source, cache_bytes=None, payload=bytes(range(36))):
    """The first and last operators become calls, around one on the CPU."""
    first, middle, last = source.graph.ops
    calls = [NpuCall(payload, b"shared", 4096, cache_bytes, op.operands[:1], op.outputs) for op in (first, last)]
    tensors = [*source.graph.inputs, *(op.outputs[0] for op in source.graph.ops)]
    offsets = {tensor: 1024 * number for number, tensor in enumerate(tensors)}
    return Image((calls[0], middle, calls[1]), source.graph.inputs, source.graph.outputs, offsets)


def contents(graph):
    def of(tensor):
        data = None if tensor.data is None else tensor.data.tobytes()
        return tensor.name, tensor.shape, tensor.dtype, tensor.quantisation, tensor.is_variable, data

    ops = [
        (op.kind, op.options, [t and of(t) for t in (*op.inputs, *op.outputs, *op.intermediates)]) for op in graph.ops
    ]
    return ops, [of(tensor) for tensor in (*graph.inputs, *graph.outputs)]


def with_extras(model):
    """An unused tensor shifts every index. There is also a signature, metadata and a second subgraph."""
    first = model.subgraphs[0]
    model.buffers += [schema.BufferT(data=list(data)) for data in (b"unused", b"labels", b"\7\0\0\0")]
    unused, labels, seven = range(len(model.buffers) - 3, len(model.buffers))
    first.tensors.insert(0, schema.TensorT(name="unused", shape=[6], type=schema.TensorType.INT8, buffer=unused))
    for holder in (first, *first.operators):
        holder.inputs, holder.outputs = holder.inputs + 1, holder.outputs + 1
    model.operatorCodes.append(schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.NEG, version=3))
    tensors = [schema.TensorT(name="x", type=schema.TensorType.INT32, buffer=buffer) for buffer in (seven, 0)]
    negate = schema.OperatorT(opcodeIndex=len(model.operatorCodes) - 1, inputs=[0], outputs=[1])
    model.subgraphs.append(schema.SubGraphT(tensors=tensors, outputs=[1], operators=[negate], name="other"))
    model.metadata = [schema.MetadataT(name="labels", buffer=labels)]
    ends = [[schema.TensorMapT(name=n, tensorIndex=int(i[0]))] for n, i in (("x", first.inputs), ("y", first.outputs))]
    model.signatureDefs = [schema.SignatureDefT(inputs=ends[0], outputs=ends[1], signatureKey="serve")]


def test_options_have_names_and_defaults():
    x, y = Tensor("x", (1, 4, 4, 1), "int8"), Tensor("y", (1, 2, 2, 1), "int8")
    ops = (
        Op("MAX_POOL_2D", (x, None), (y,), {"padding": "VALID", "stride_h": 2}),
        Op("CUSTOM", (y,), (), {"custom_options": b"abc"}, custom_code="Mine"),
    )
    pool, custom = read(write_graph(Graph(ops, (x,), (y,)))).graph.ops
    assert (pool.options["padding"], pool.options["stride_h"], pool.inputs[1]) == ("VALID", 2, None)
    assert pool.options["fused_activation_function"] == "NONE"
    assert (custom.custom_code, custom.options) == ("Mine", {"custom_options": b"abc"})


def test_all_but_the_first_subgraph_survives_and_unused_records_go():
    source = read(edited(small_model(), with_extras))
    data = write(source, npu_image(source), {"made": "here"})
    result = read(data)
    assert b"unused" not in data
    assert (result.metadata("labels"), read_compiled(data).provenance) == (b"labels", {"made": "here"})
    assert contents(result.subgraphs[1]) == contents(source.subgraphs[1])
    assert sorted(code.version for code in result.model.operatorCodes) == [1, 1, 3]
    (signature,) = result.model.signatureDefs
    named = [result.tensors[entry.tensorIndex] for entry in (*signature.inputs, *signature.outputs)]
    assert named == [*result.graph.inputs, *result.graph.outputs]
    plan = np.frombuffer(result.metadata("OfflineMemoryAllocation"), "<i4").tolist()
    assert (plan[:3], plan[-2:], len(plan)) == ([0, 2, len(result.tensors) + 2], [-1, -1], len(result.tensors) + 5)


@pytest.mark.parametrize("cache_bytes", [None, 512])
def test_an_image_reads_back(cache_bytes):
    source = read(small_model())
    image = npu_image(source, cache_bytes)
    data = write(source, image, {})
    result = read_image(data)
    assert [vars(c) | {"inputs": 0, "outputs": 0} for c in result.calls] == [
        vars(c) | {"inputs": 0, "outputs": 0} for c in image.calls
    ]
    assert {t.name: at for t, at in result.offsets.items()} == {t.name: at for t, at in image.offsets.items()}
    assert data.count(b"shared") == 1


@pytest.mark.parametrize(("word", "cache_bytes"), [(0x0002010F, 4096), (0x0001010F, None)])
def test_a_cache_as_large_as_the_scratch_counts_only_if_the_stream_uses_it(word, cache_bytes):
    source = read(small_model())
    image = npu_image(source, 4096, bytes(32) + struct.pack("<I", word))
    assert read_image(write(source, image, {})).calls[0].cache_bytes == cache_bytes


def test_a_rewritten_operator_is_stored_as_it_now_is():
    source = read(small_model())
    conv, *rest = source.graph.ops
    x, weights, bias = conv.inputs
    fresh = replace(weights, name="fresh", data=weights.data // 2, index=None)
    ops = (replace(conv, inputs=(x, fresh, bias), options={**conv.options, "padding": "VALID"}), *rest)
    result = read(write(source, replace(cpu_image(source), steps=ops), {}))
    assert contents(result.graph) == contents(replace(source.graph, ops=ops))


def test_data_after_the_flatbuffer_is_read():
    def move_out(model):
        buffer = model.buffers[1]
        moved.append(bytes(buffer.data))
        buffer.data, buffer.offset, buffer.size = None, 1 << 16, len(moved[0])

    moved = []
    data = edited(small_model(), move_out).ljust(1 << 16, b"\0") + moved[0]
    assert contents(read(data).graph) == contents(read(small_model()).graph)


def test_a_dynamic_batch_means_one():
    def open_batch(model):
        model.subgraphs[0].tensors[0].shape = model.subgraphs[0].tensors[0].shapeSignature = [-1, 8, 8, 3]

    source = read(edited(small_model(), open_batch))
    require_compilable(source)
    assert read(write(source, cpu_image(source), {})).model.subgraphs[0].tensors[0].shape.tolist() == [1, 8, 8, 3]


def test_what_the_schema_would_silently_drop_is_refused(monkeypatch):
    def unknown_table(model):
        model.subgraphs[0].operators[0].builtinOptionsType = 250

    with pytest.raises(InputError, match=r"BuiltinOptions \(number 250\)"):
        read(edited(small_model(), unknown_table))

    def start_with_a_new_field(builder):
        builder.StartObject(30)
        builder.PrependInt32Slot(29, 1, 0)

    with monkeypatch.context() as patch:
        patch.setattr(schema, "Conv2DOptionsStart", start_with_a_new_field)
        newer = write_graph(read(small_model()).graph)
    with pytest.raises(InputError, match="a field of Conv2DOptions"):
        read(newer)


def test_a_small_file_cannot_describe_a_vast_model():
    builder = flatbuffers.Builder()

    def repeated(record):
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(record)
        return builder.EndVector()

    tensors = repeated(schema.TensorT().Pack(builder))
    schema.SubGraphStart(builder)
    schema.SubGraphAddTensors(builder, tensors)
    subgraphs = repeated(schema.SubGraphEnd(builder))
    schema.ModelStart(builder)
    schema.ModelAddSubgraphs(builder, subgraphs)
    builder.Finish(schema.ModelEnd(builder), b"TFL3")
    with pytest.raises(InputError, match="far more than"):
        read(bytes(builder.Output()))


def test_every_truncation_is_refused():
    data = small_model()
    for length in range(0, len(data) - 16, 7):
        with pytest.raises(InputError):
            read(data[:length])


def test_damaged_files_give_a_result_or_a_message():
    source = read(edited(small_model(), with_extras))
    compiled = write(source, npu_image(source), provenance_of(load_target(), Options()))
    chance = random.Random(0)
    outcomes = set()
    for clean in [edited(small_model(), with_extras), compiled] * 300:
        data = bytearray(clean)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 4, 0x7F, 0xFF, chance.randrange(256)])
        outcome = "refused"
        with suppress(InputError):
            damaged = read(bytes(data))
            write(damaged, cpu_image(damaged), {})
            read_image(bytes(data))
            outcome = "read"
            recorded_target(record) if (record := read_compiled(bytes(data)).provenance) else require_compilable(
                damaged
            )
        outcomes.add(outcome)
    assert outcomes == {"read", "refused"}


def test_the_record_restores_any_target_and_omits_defaults():
    source = read(small_model())
    arms = load_target("ethos-u65-512")
    for target in (arms, replace(arms, core_clock=3e8), replace(arms, system_config="Mine", arena_cache_size=None)):
        record = read_compiled(
            write(source, cpu_image(source), provenance_of(target, Options(solver="greedy")))
        ).provenance
        assert (recorded_target(record), record["options"]) == (target, {"solver": "greedy"})
        assert ("system" in record) == (target is not arms)


def test_real_models_pass_through_unchanged(corpus):
    for path in sorted((corpus / "models").glob("*.tflite")):
        source = read(path.read_bytes())
        require_compilable(source)
        result = read(write(source, cpu_image(source), {}))
        assert list(map(contents, result.subgraphs)) == list(map(contents, source.subgraphs)), path.name


def test_vendors_compiled_files_are_read(corpus):
    for path in sorted((corpus / "compiled").glob("*.tflite")):
        image = read_image(path.read_bytes())
        assert all(call.payload.startswith(b"COP1") for call in image.calls), path.name
        assert all(tensor in image.offsets for tensor in (*image.inputs, *image.outputs)), path.name
        assert bool(image.cache_bytes) == ("imx93" in path.name)
