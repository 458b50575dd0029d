"""From a graph to a program: each operator's verdict, then the segments, then the passes over each segment."""

from collections.abc import Iterator, Sequence, Set
from functools import partial

from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.ir.program import Buffer, Choice, CpuOp, Kernel, Program, Segment
from ethos_cp.lower.machinery.choices import Choices
from ethos_cp.lower.machinery.regions import Item, read_by, written_by
from ethos_cp.lower.passes.chains import chained
from ethos_cp.lower.passes.conservative import rewritten
from ethos_cp.lower.passes.copies import make_copies
from ethos_cp.lower.passes.fusion import fuse
from ethos_cp.lower.passes.lanes import fill_lanes
from ethos_cp.lower.passes.lasting import keep_alive
from ethos_cp.lower.passes.lines import as_subtraction
from ethos_cp.lower.passes.operands import with_scaled_operands
from ethos_cp.lower.passes.padding import fold_padding
from ethos_cp.lower.passes.partition import partition
from ethos_cp.lower.passes.sharing import share
from ethos_cp.lower.passes.state import with_copied_state
from ethos_cp.lower.translator import Translation, Translator


def lower(graph: Graph, translator: Translator, taken: Set[Choice] = frozenset()) -> Program:
    """`translator` may have seen some of the operators already."""
    buffers, options, unsized = translator.buffers, translator.options, _unsized(graph)
    choices = Choices(taken if options.allows("views") else {*taken, Choice("copied")})

    def verdict(op: Op) -> Translation | str:
        found = translator.verdict(op)
        if not isinstance(found, str) and not unsized.isdisjoint(op.operands):
            return "inputs must have a known size, found one that is set at run time: export it with its shape"
        return found

    folded = fold_padding(graph, lambda op: not isinstance(verdict(op), str))
    # An NPU operator whose results nothing reads is dropped.
    graph = folded.needed(lambda op: op.touches_state or isinstance(verdict(op), str))
    items = {op: translator.items(op, choices) for op in graph.ops if not isinstance(verdict(op), str)}
    steps: list[Segment | CpuOp] = []
    for ops in filter(None, partition(graph, items)):
        if ops[0] in items:
            steps.append(_segment(graph, ops, [item for op in ops for item in items[op]], translator, choices))
        else:
            steps += [CpuOp(op, str(verdict(op))) for op in ops]
    if options.runtime_state:
        steps = list(with_copied_state(steps, buffers))
    state = (tensor for step in steps if isinstance(step, Segment) for tensor in step.inputs if tensor.is_variable)
    lasting = dict.fromkeys((*state, *(graph.inputs if options.preserve_inputs else ())))
    steps += keep_alive(steps, [tensor for tensor in lasting if _is_placed(tensor) and tensor not in graph.outputs])
    named = (*(tensor for step in steps for tensor in _tensors(step)), *graph.outputs, *graph.inputs)
    left = unsized | {tensor for tensor in graph.outputs if tensor.is_variable and options.runtime_state}
    ports = {tensor: buffers.of(tensor) for tensor in named if _is_placed(tensor) and tensor not in left}
    edges = (ports[tensor] for tensor in (*graph.inputs, *graph.outputs) if tensor in ports and not tensor.is_variable)
    external = frozenset(edges if options.separate_io_regions else ())
    return Program(tuple(steps), graph.inputs, graph.outputs, ports, choices.offered(), external=external)


def _unsized(graph: Graph) -> set[Tensor]:
    """Some custom operators declare no shape for their outputs, and size them when the model is loaded."""
    return {tensor for op in graph.ops if op.kind == "CUSTOM" for tensor in op.outputs if not tensor.shape}


def _is_placed(tensor: Tensor) -> bool:
    return (tensor.data is None or tensor.is_variable) and (tensor.size_bytes or 0) > 0


def _tensors(step: Segment | CpuOp) -> tuple[Tensor, ...]:
    """A variable that only the CPU uses is left to the runtime, which keeps it outside the planned arena."""
    if isinstance(step, Segment):
        return *step.inputs, *step.outputs
    return tuple(tensor for tensor in (*step.op.operands, *step.op.outputs) if not tensor.is_variable)


def _segment(graph: Graph, ops: Sequence[Op], items: list[Item], translator: Translator, choices: Choices) -> Segment:
    members, buffers = set(ops), translator.buffers
    made = [tensor for op in ops for tensor in op.outputs if not tensor.is_variable]
    outputs = tuple(t for t in made if t in graph.outputs or not members.issuperset(graph.consumers(t)))
    touched = {buffer for item in items for buffer in (*read_by(item), written_by(item))} - set(map(buffers.of, made))
    operands = dict.fromkeys(tensor for op in ops for tensor in (*op.operands, *op.outputs))
    inputs = tuple(tensor for tensor in operands if _is_placed(tensor) and buffers.of(tensor) in touched)
    ports = {buffers.of(tensor) for tensor in (*inputs, *outputs)}
    return Segment(tuple(_kernels(items, ports, translator, choices)), inputs, outputs)


def _kernels(items: list[Item], ports: Set[Buffer], translator: Translator, choices: Choices) -> Iterator[Kernel]:
    buffers, options, capabilities = translator.buffers, translator.options, translator.capabilities
    may_retype = not options.conservative
    stores_planes = None if options.conservative else capabilities.stores_planes
    # A transposition goes into the kernel before it only once the tables between them have.
    items = fuse(share(items, ports, options, choices), ports, choices, may_retype)
    items = share(items, ports, options, choices, stores_planes)
    on_offer = choices if options.allows("unstacking") else None
    copies = partial(make_copies, buffers=buffers, capabilities=capabilities, choices=on_offer)
    # The copies that remain can take on tables too.
    items = share(fuse(list(copies(items)), ports, choices, may_retype), ports, options, choices, stores_planes)
    rewrites = capabilities.rewrites + capabilities.conservative_rewrites * options.conservative
    kernels = list(rewritten(copies(items), rewrites, buffers, capabilities.limits))
    if capabilities.limits.scales_each_operand and not options.conservative:
        kernels = with_scaled_operands(list(map(as_subtraction, kernels)), ports, choices)
    if capabilities.limits.chain_members > 1 and options.allows("chains"):
        kernels = chained(kernels, ports, capabilities.limits, choices)
    return (fill_lanes(kernel, capabilities.limits) for kernel in kernels)
