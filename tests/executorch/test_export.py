"""Real exports. `make test-executorch` runs these in an environment that has ExecuTorch."""

import io
import re
import struct
from pathlib import Path

import numpy as np
import pytest

import ethos_cp
from ethos_cp.verify import verify

pytest.importorskip("executorch", reason="run `make test-executorch`")

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.ethosu.compile_spec import VelaExternalBlockPlacements
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from ethos_cp.executorch import lower

PAGE = Path(__file__).parents[2] / "docs/pytorch.md"
BLOCKS = ["vela_bin_stream", "cmd_data", "weight_data", "scratch_size", "inputs", "outputs", "vela_end_stream"]


def delegates_of(pte):
    program = deserialize_pte_binary(pte).program
    found = (delegate for plan in program.execution_plan for delegate in plan.delegates)
    return [(each.id, program.backend_delegate_data[each.processed.index].data) for each in found]


def as_archive(payload, external=None):
    """Reads the blocks as the runtime does."""
    blocks, position = {}, 0
    while position < len(payload):
        name, size, is_external = struct.unpack_from("<16sIB", payload, position)
        data = payload[position + 32 : position + 32 + size]
        blocks[name.rstrip(b"\0").decode()] = external[data.decode()] if is_external else data
        position += 32 + size + -size % 16
    assert list(blocks) == BLOCKS
    arrays = {name: np.frombuffer(blocks[name], np.uint8) for name in ("cmd_data", "weight_data")}
    arrays |= {"scratch_shape": np.frombuffer(blocks["scratch_size"], "<u4"), "scratch_fast_shape": [0]}
    for role in ("input", "output", "variable"):
        count, *numbers = np.frombuffer(blocks.get(f"{role}s", bytes(4)), "<i4")
        rows = np.reshape(numbers, (count, 9)).astype(int)
        arrays[f"{role}_shape"] = rows[:, :6]
        arrays |= {f"{role}_{field}": rows[:, at] for at, field in enumerate(("elem_size", "offset", "region"), 6)}
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    return archive.getvalue()


def quantised(model, example, spec):
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(model.eval(), example).module(check_guards=False), quantizer)
    prepared(*example)
    return torch.export.export(convert_pt2e(prepared), example)


def test_the_manuals_example_gives_a_program_whose_delegate_is_exact(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    exec(example, {})
    ((backend, payload),), (source,) = delegates_of(Path("model.pte").read_bytes()), Path("tosa").glob("*.tosa")
    assert backend == "EthosUBackend"
    assert verify(source.read_bytes(), as_archive(payload)).ok
    least = ethos_cp.compile(source, ethos_cp.load_target("ethos-u55-128"), ethos_cp.Options(optimise="Size"))
    assert np.load(io.BytesIO(as_archive(payload)))["scratch_shape"][0] == least.sram_bytes
    assert Runtime.get().load_program("model.pte").method_names == {"forward"}


class Mixed(torch.nn.Module):
    """The U55's partitioner leaves the resize out."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = torch.nn.Conv2d(3, 8, 3), torch.nn.LayerNorm(6), torch.nn.Conv2d(8, 4, 1)

    def forward(self, x):
        y = self.first(x)
        y = torch.maximum(y, torch.nn.functional.leaky_relu(self.norm(y), 0.1)).softmax(-1) - y.abs().mean(1, True)
        return self.last(torch.nn.functional.interpolate(y, scale_factor=2, mode="bilinear"))


def test_flags_external_blocks_and_another_back_end(tmp_path):
    torch.manual_seed(0)
    placements = VelaExternalBlockPlacements(weight_data="weights")
    flags = ["--separate-io-regions --cop-format=COP2"]
    spec = EthosUCompileSpec("ethos-u55-64", extra_flags=flags, external_block_placements=placements)
    spec.dump_intermediate_artifacts_to(str(tmp_path))
    other = TOSAPartitioner(TosaCompileSpec("TOSA-1.0+INT"))
    program = quantised(Mixed(), (torch.randn(1, 3, 8, 8),), spec)
    built = lower(program, spec, other_partitioners=[other]).to_executorch()
    delegates = delegates_of(built.buffer)
    assert [backend for backend, _ in delegates] == ["EthosUBackend", "TOSABackend", "EthosUBackend"]
    assert delegates[1][1][4:8] == b"TOSA"
    store = built._named_data
    external = {key: store.buffers[entry.buffer_index] for key, entry in store.external_data["weights"].items()}
    sources = sorted((path.read_bytes() for path in tmp_path.glob("*.tosa")), key=len, reverse=True)
    for source, (_, payload) in zip(sources, delegates[::2], strict=True):
        archive = as_archive(payload, external)
        assert verify(source, archive).ok
        assert np.load(io.BytesIO(archive))["input_region"].tolist() == [3]


def test_a_budget_that_cannot_be_met_names_its_delegate():
    spec = EthosUCompileSpec("ethos-u55-128", extra_flags=["--arena-cache-size=64"])
    program = quantised(torch.nn.Linear(100, 4), (torch.randn(1, 100),), spec)
    with pytest.raises(ethos_cp.BudgetError, match="in the delegate lowered_module_0 of the method forward"):
        lower(program, spec)
