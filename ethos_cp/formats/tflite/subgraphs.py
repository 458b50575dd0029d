"""Checks and rearranges a model's subgraphs."""

import copy
from collections.abc import Mapping

import networkx as nx

from ethos_cp.errors import InputError
from ethos_cp.formats.limits import MAX_NESTING, MAX_OPERATORS
from ethos_cp.formats.tflite.parts import self_contained
from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.vocabulary import Record, changed, listed, store_options, text
from ethos_cp.hw.config_values import choose
from ethos_cp.ir.control import callees, references, unreferenced
from ethos_cp.ir.graph import Graph, Op


def require_no_recursion(model: TfliteFile) -> None:
    for op in model.all_ops:
        for number in references(op).values():
            if not 0 <= number < len(model.subgraphs):
                raise InputError(
                    f"operator {op.index} ({op.kind}) refers to subgraph {number}, which the file lacks; "
                    "export the model again"
                )
    if not nx.is_directed_acyclic_graph(model.call_graph):
        raise InputError("a subgraph runs itself, which TensorFlow Lite Micro cannot do: write the recursion as a loop")
    if nx.dag_longest_path_length(model.call_graph) > MAX_NESTING:
        raise InputError(f"subgraphs are nested more than {MAX_NESTING} deep: export the model with fewer levels")


def require_one_caller(source: TfliteFile, number: int) -> None:
    """Only a subgraph that keeps state still has several, after `unshared`."""
    if not _keeps_state(source.subgraphs[number]):
        return
    if sum(callees(op).count(number) for op in source.all_ops) + (number in _entries(source)) > 1:
        raise InputError("several callers share the state that it keeps: export a subgraph for each")


def _entries(source: TfliteFile) -> set[int]:
    return {0, *(signature.subgraphIndex for signature in listed(source.model.signatureDefs))}


def _keeps_state(graph: Graph) -> bool:
    """From one run to the next, which a copy would keep apart. A custom kernel may."""
    return any(op.kind == "CUSTOM" or any(t.is_variable for t in (*op.operands, *op.outputs)) for op in graph.ops)


def unshared(source: TfliteFile) -> bytes | None:
    """With a subgraph of its own for each caller, as its addresses depend on that. None for no copy."""
    records = list(source.model.subgraphs)
    originals = list(range(len(records)))
    taken = _entries(source)
    pending, copied_ops = unreferenced(originals, source.all_ops), 0
    pending += sorted(taken.difference(pending))
    for number in pending:
        operators = listed(records[number].operators)
        for position, op in enumerate(source.subgraphs[originals[number]].ops):
            own = references(op) if callees(op) else {}
            for key, callee in own.items():
                if callee in taken and _keeps_state(source.subgraphs[callee]):
                    continue
                if callee in taken:
                    own[key] = len(records)
                    records.append(source.model.subgraphs[callee])
                    originals.append(callee)
                    copied_ops += len(source.subgraphs[callee].ops) + 1
                taken.add(own[key])
                pending.append(own[key])
            if own:
                operators[position] = _referring(operators[position], op, own)
        records[number] = changed(records[number], operators=operators)
        if copied_ops > MAX_OPERATORS:
            raise InputError(f"with a subgraph for each call, the model has over {MAX_OPERATORS:,} operators: split it")
    return self_contained(changed(source.model, subgraphs=records)) if copied_ops else None


def only_signature(source: TfliteFile, name: str) -> bytes:
    """A subgraph that no signature names goes by its number."""
    require_no_recursion(source)
    signatures = {text(each.signatureKey): each for each in listed(source.model.signatureDefs)}
    known = {key: each.subgraphIndex for key, each in signatures.items()}
    entries = unreferenced(range(len(source.subgraphs)), source.all_ops)
    known |= {str(number): number for number in entries if number not in known.values() and str(number) not in known}
    key = name if name in known else choose(name, known, "signature")
    kept = [known[key], *sorted(nx.descendants(source.call_graph, known[key]))]
    records = []
    for number in kept:
        pairs = zip(listed(source.model.subgraphs[number].operators), source.subgraphs[number].ops, strict=True)
        operators = [_referring(r, op, {k: kept.index(n) for k, n in references(op).items()}) for r, op in pairs]
        records.append(changed(source.model.subgraphs[number], operators=operators))
    definitions = [changed(signatures[key], subgraphIndex=0)] if key in signatures else None
    return self_contained(changed(source.model, subgraphs=records, signatureDefs=definitions))


def _referring(operator: Record, op: Op, numbers: Mapping[str, int]) -> Record:
    duplicate = copy.copy(operator)
    if numbers:
        store_options(op.kind, {**op.options, **numbers}, duplicate)
    return duplicate
