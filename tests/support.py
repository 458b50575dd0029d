"""What end-to-end tests share."""

from pathlib import Path

MODELS = Path(__file__).parent.parent / "models"
NPUS = ("ethos-u55-32", "ethos-u55-64", "ethos-u55-128", "ethos-u55-256", "ethos-u65-256", "ethos-u65-512")


def target_for(npu="ethos-u55-128", mode="Shared_Sram"):
    from ethos_cp.hw.config import load_target

    # A dedicated cache needs DRAM for the arena, which only the U65 systems have.
    system = "Ethos_U55_High_End_Embedded" if "u55" in npu and "Dedicated" not in mode else "Ethos_U65_High_End"
    return load_target(npu, system, mode)


def objection(op, options):
    """Why this operator must stay on the CPU, or None if the NPU can run it."""
    from ethos_cp.lower import Translator

    verdict = Translator(options).verdict(op)
    return verdict if isinstance(verdict, str) else None


def compile_and_verify(model, npu="ethos-u55-128", mode="Shared_Sram", cpu_ops=(), inputs=None, **options):
    """Compile a path or bytes, greedily unless told, and check the result bit for bit and against the envelope.

    `cpu_ops` lists the kinds of operator that must stay on the CPU, in order; None accepts any.
    `inputs` holds an array for each model input, in place of seeded ones.
    """
    import ethos_cp
    from ethos_cp.options import Options
    from ethos_cp.verify import verify
    from tools.envelope_list import unlisted_traits

    source = model if isinstance(model, bytes) else Path(model).read_bytes()
    compilation = ethos_cp.compile(source, target_for(npu, mode), Options(**{"solver": "greedy"} | options))
    left = compilation.program.cpu_ops
    if cpu_ops is not None:
        assert [step.op.kind for step in left] == list(cpu_ops), [step.reason for step in left]
    verdict = verify(source, compilation.model, inputs)
    assert verdict.ok, str(verdict)
    unlisted = unlisted_traits(compilation.image, compilation.options.conservative)
    assert not unlisted, f"docs/hardware.md does not list {unlisted}"
    return compilation
