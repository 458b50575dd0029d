"""Makes one program, one schedule and one proof of those of all subgraphs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, get_args

from ethos_cp.hw.target import ARENA
from ethos_cp.ir.control import callees, inlined
from ethos_cp.ir.program import Buffer, CpuOp, Program
from ethos_cp.plan.search import Result
from ethos_cp.plan.solution import Proof, StopReason
from ethos_cp.schedule.decisions import KernelPlan, Place, Schedule, Turn, WeightBuffer
from ethos_cp.schedule.liveness import buffers_of

VARIANT_SEPARATOR = "|"


def joined_program(programs: Mapping[int, Program], borrowed: Mapping[Buffer, Buffer]) -> Program:
    bodies = {number: program.steps for number, program in programs.items()}
    steps = list(inlined(bodies, lambda step: step.op if isinstance(step, CpuOp) else None))
    first, *later = dict.fromkeys([*(number for number, _ in steps), *sorted(programs)])

    def owner(buffer: Buffer) -> Buffer:
        return owner(borrowed[buffer]) if buffer in borrowed else buffer

    workspaces = {step.workspace for _, step in steps if isinstance(step, CpuOp)}
    ports = (item for number in (first, *later) for item in programs[number].ports.items())
    return replace(
        programs[first],
        steps=tuple(step for _, step in steps),
        ports={tensor: buffer for tensor, buffer in ports if tensor not in workspaces},
        borrowed={buffer: owner(buffer) for buffer in borrowed},
        later={number: programs[number] for number in later},
    )


def joined_schedule(whole: Program, planned: Mapping[int, tuple[Program, Schedule]], variant: str) -> Schedule:
    """Each subgraph's turns follow its operator's, and its addresses start at that operator's workspace."""
    numbers = {kernel: number for number, kernel in enumerate(whole.kernels)}
    unseen = {number: (each, Schedule((), (Turn(),) * len(each.steps))) for number, each in whole.later.items()}
    unseen |= planned
    turns: list[Turn] = []
    places: dict[Buffer, Place] = {}

    def add(number: int, base: int) -> None:
        if number not in unseen:
            return
        program, schedule = unseen.pop(number)
        own = {b: _moved(place, base) for b, place in zip(buffers_of(program), schedule.places, strict=True)}
        for buffer, lender in program.borrowed.items():
            own[buffer] = own[buffer]._replace(address=places[lender].address, size_bytes=places[lender].size_bytes)
        places.update(own)
        kernels, cpu_ops = list(program.kernels), iter(program.cpu_ops)
        starts, ends = list[int](), list[int]()

        def renumbered(plan: KernelPlan) -> KernelPlan:
            buffers = (_moved(b, base)._replace(first_turn=starts[b.first_turn]) for b in plan.weight_buffers)
            return plan._replace(kernel=numbers[kernels[plan.kernel]], weight_buffers=tuple(buffers))

        for turn in schedule.turns:
            starts.append(len(turns))
            turns.append(turn._replace(kernels=tuple(map(renumbered, turn.kernels))))
            if not turn.kernels:
                step = next(cpu_ops)
                for callee in callees(step.op):
                    add(callee, own[program.ports[step.workspace]].address if step.workspace else 0)
            ends.append(len(turns) - 1)
        for buffer, place in own.items():
            places[buffer] = place._replace(first_turn=starts[place.first_turn], last_turn=ends[place.last_turn])

    for number in (0, *whole.later):
        add(number, 0)
    return Schedule(tuple(places[buffer] for buffer in buffers_of(whole)), tuple(turns), variant)


Box = TypeVar("Box", Place, WeightBuffer)


def _moved(box: Box, base: int) -> Box:
    return box._replace(address=box.address + base) if box.region == ARENA else box


def joined_proof(entries: Sequence[Result], inner: Sequence[Result]) -> Proof:
    """Cycles add up, since each subgraph counts once. The history is that of the slowest."""
    proofs = [result.proof for result in (*entries, *inner)]
    # A caller's bound takes the size of each workspace as given.
    unproved_bytes = sum(max(0, result.plan.height_bytes() - result.proof.bound_bytes) for result in inner)
    stops = [proof.stopped_by for proof in proofs if proof.stopped_by]
    return Proof(
        is_solved=all(proof.is_solved for proof in proofs),
        bound_cycles=sum(proof.bound_cycles for proof in proofs),
        bound_bytes=max(0, max(result.proof.bound_bytes for result in entries) - unproved_bytes),
        modes=sum(proof.modes for proof in proofs),
        variables=sum(proof.variables for proof in proofs),
        constraints=sum(proof.constraints for proof in proofs),
        cuts=sum(proof.cuts for proof in proofs),
        stopped_by=max(stops, key=get_args(StopReason).index, default=None),
        history=max((*entries, *inner), key=lambda result: result.plan.cycles).proof.history,
    )
