"""Lowers a PyTorch program for ExecuTorch's Ethos-U back end, with our streams in place of Vela's.

ExecuTorch has no hook for another compiler. So its partitioner is made to stop at TOSA, and each of those delegates is
then replaced by one for the Ethos-U back end. Nothing is patched.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

from ethos_cp.api import compile
from ethos_cp.cli.dispatch import request_from
from ethos_cp.errors import EthosCpError, InputError
from ethos_cp.formats.registry import executorch_payload
from ethos_cp.hw.target import Target
from ethos_cp.options import Options

__all__ = ["lower"]

_MARK = "ethos_cp"  # on the TOSA delegates that are ours to replace


def lower(
    program: Any,
    compile_spec: Any,
    options: Options | None = None,
    other_partitioners: Sequence[Any] = (),
    additional_checks: Sequence[Any] | None = None,
    **edge_options: Any,
) -> Any:
    """What `to_edge_transform_and_lower` gives with an `EthosUPartitioner`, which runs before any others.

    The target and any further flags are those of `compile_spec`. Fields of `options` that are not defaults override
    those flags. `additional_checks` go to the partitioner, and `edge_options` to ExecuTorch.
    """
    try:
        from executorch.backends.arm.ethosu import EthosUPartitioner
        from executorch.backends.arm.tosa.backend import TOSABackend
        from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
        from executorch.exir import to_edge_transform_and_lower
        from executorch.exir.backend.compile_spec_schema import CompileSpec
    except ImportError as error:
        raise InputError(f"ExecuTorch did not load ({error}): run `pip install 'ethos-cp[executorch]'`") from error

    target, chosen = _request(compile_spec.compiler_flags, options or Options())
    partitioner = EthosUPartitioner(compile_spec, additional_checks)
    ethos_u = partitioner.delegation_spec
    tosa = TOSAPartitioner(TOSABackend.filter_tosa_compile_specs(compile_spec)).delegation_spec
    partitioner.delegation_spec = type(tosa)(tosa.backend_id, [*tosa.compile_specs, CompileSpec(_MARK, b"")])
    edge = to_edge_transform_and_lower(program, partitioner=[partitioner, *other_partitioners], **edge_options)
    placements = compile_spec.external_block_placements.to_block_placements()
    for method in sorted(edge.methods):
        for owner, name, old in list(_our_delegates(edge.exported_program(method).graph_module)):
            try:
                archive = compile(old.processed_bytes, target, chosen).model
            except EthosCpError as error:
                error.add_note(f"in the delegate {name} of the method {method}")
                raise
            setattr(owner, name, _delegate(old, ethos_u, archive, placements))
    # A program collects its delegates' external data when it is made.
    return edge.transform([]) if placements else edge


def _request(flags: Sequence[str], options: Options) -> tuple[Target, Options]:
    """ExecuTorch lets one entry hold several flags."""
    target, flagged = request_from(" ".join(flags).split())
    given = {field.name: value for field in fields(options) if (value := getattr(options, field.name)) != field.default}
    return target, replace(flagged, **given)


def _our_delegates(graph_module: Any) -> Iterator[tuple[Any, str, Any]]:
    """Those inside control flow too."""
    from executorch.exir.lowered_backend_module import LoweredBackendModule

    for owner in graph_module.modules():
        for name, child in owner.named_children():
            if isinstance(child, LoweredBackendModule) and any(spec.key == _MARK for spec in child.compile_specs):
                yield owner, name, child


def _delegate(old: Any, spec: Any, archive: bytes, placements: dict[str, str]) -> Any:
    from executorch.exir._serialize._named_data_store import NamedDataStore
    from executorch.exir.lowered_backend_module import LoweredBackendModule

    payload, external = executorch_payload(archive, placements)
    store = NamedDataStore()
    for block in external:
        store.add_named_data(block.key, block.data, alignment=block.alignment, external_tag=block.placement)
    data = store.get_named_data_store_output() if external else None
    new = LoweredBackendModule(old.original_module, spec.backend_id, payload, spec.compile_specs, data)
    new.meta = old.meta
    return new
