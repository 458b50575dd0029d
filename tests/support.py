"""What end-to-end tests share."""

from pathlib import Path

import ethos_cp
from devkit.envelope_list import unlisted_traits
from devkit.targets import target_for
from ethos_cp.options import Options
from ethos_cp.verify import verify


def compile_and_verify(model, npu="ethos-u55-128", mode="Shared_Sram", cpu_ops=(), inputs=None, **options):
    """Compile a path or bytes, and check the result bit for bit and against the envelope.

    `cpu_ops` lists the kinds of operator that must stay on the CPU, in order; None accepts any.
    `inputs` holds an array for each model input, in place of seeded ones.
    """
    source = model if isinstance(model, bytes) else Path(model).read_bytes()
    compilation = ethos_cp.compile(source, target_for(npu, mode), Options(**options))
    left = compilation.program.cpu_ops
    if cpu_ops is not None:
        assert [step.op.kind for step in left] == list(cpu_ops), [step.reason for step in left]
    verdict = verify(source, compilation.model, inputs)
    assert verdict.ok, str(verdict)
    unlisted = unlisted_traits(compilation.image, compilation.options.conservative)
    assert not unlisted, f"docs/internals/hardware.md does not list {unlisted}"
    return compilation
