"""Makes the operators again, with the channels that are in demand and in an order that needs few copies.

Every channel of every tensor that really exists gets a number, its place. An original tensor is then a list of
places, so a router costs nothing until somebody needs its result in one piece.
"""

from bisect import bisect_right
from itertools import groupby

import numpy as np

from ethos_cp.ir.graph import Array, Graph, Op, Tensor
from ethos_cp.simplify.channels.demand import PLACES, Demand
from ethos_cp.simplify.channels.layers import is_whole, narrowed, remixed, selecting_convolution, settled
from ethos_cp.simplify.channels.ranges import Ranges
from ethos_cp.simplify.channels.roles import Channelwise, Mixer, Role, Router
from ethos_cp.simplify.parts import gather_channels, join_channels, reshape, rewired, slice_channels, with_depth

_MOST_COPIES = 8  # beyond this, one convolution picks the channels in less time
_SKIPPED_SHARE = 1 / 8  # of its channels, the most that a copy carries along unread


class Rebuild:
    def __init__(self, graph: Graph, demand: Demand, ranges: Ranges) -> None:
        self._graph, self._demand, self._ranges = graph, demand, ranges
        self.ops: list[Op] = []
        self._real: list[Tensor] = []
        self._first_places = [0]
        self._places: dict[Tensor, Array] = {}  # by original tensor and channel; -1 for a channel that is gone
        self._orders: dict[Tensor, Array] = {}  # by family: the original channel at each position
        self._whole: dict[Tensor, tuple[Tensor, Array]] = {}  # what stands for an original tensor, and its order

    def add(self, op: Op, role: Role | None) -> None:
        for tensor in role.maps if role else ():
            if tensor not in self._places:
                self._store(tensor, tensor, np.arange(tensor.shape[-1]))
        if isinstance(role, Mixer):
            self._add_mixer(role)
        elif isinstance(role, Router):
            self._places[role.output] = role.routed(self._places)
            if not self._demand.is_virtual(role.output):
                self._assemble(op, role.output)
        elif isinstance(role, Channelwise):
            order = self._order(role.output)
            self._emit(op, narrowed(role, self._stand_ins(op), order, self._stand_in(role.output, order)), order)
        else:
            self.ops.append(_unless_same(op, rewired(op, self._stand_ins(op))))

    def _stand_ins(self, op: Op) -> dict[int, Tensor]:
        return {at: self._whole[tensor][0] for at, tensor in enumerate(op.inputs) if tensor in self._whole}

    def _order(self, tensor: Tensor, keys: Array | None = None) -> Array:
        """The first tensor of a family to be made decides for all: its kept channels, sorted by `keys`."""
        family = self._demand.family(tensor)
        if family not in self._orders:
            kept = np.flatnonzero(self._demand.kept(tensor))
            if keys is not None and not self._demand.is_pinned(tensor):
                kept = kept[np.argsort(keys[kept], kind="stable")]
            self._orders[family] = kept
        return self._orders[family]

    def _stand_in(self, tensor: Tensor, order: Array) -> Tensor:
        return tensor if is_whole(order, tensor.shape[-1]) else with_depth(tensor, len(order))

    def _store(self, original: Tensor, real: Tensor, order: Array) -> None:
        places = self._places.setdefault(original, np.full(original.shape[-1], -1))
        places[order] = self._first_places[-1] + np.arange(len(order))
        self._real.append(real)
        self._first_places.append(self._first_places[-1] + len(order) + 1)  # the gap ends every run of places
        self._whole[original] = real, order

    def _emit(self, original: Op, op: Op, order: Array) -> None:
        self.ops.append(_unless_same(original, op))
        self._store(original.outputs[0], op.outputs[0], order)

    def _add_mixer(self, mixer: Mixer) -> None:
        demand, source, output = self._demand, mixer.op.operands[0], mixer.output
        low, high = self._ranges.centred(mixer.op)
        op = settled(mixer, demand.needed[source], np.where(low == high, low, 0), demand.needed[output])
        real, inputs = self._whole.get(source) or self._readable(self._graph.producer[source], source)
        order = self._order(output, demand.destinations(output))
        for piece in self._pieces(output, order):
            self._emit(mixer.op, remixed(op, real, inputs, piece, self._stand_in(output, piece)), piece)

    def _pieces(self, output: Tensor, order: Array) -> list[Array]:
        """A convolution whose channels part ways can write each share straight to where it goes."""
        if not self._demand.is_virtual(output):
            return [order]
        return np.split(order, np.flatnonzero(np.diff(self._demand.destinations(output)[order] // PLACES)) + 1)

    def _readable(self, origin: Op, tensor: Tensor) -> tuple[Tensor, Array]:
        """A virtual tensor for a mixer, whose zero weights can skip channels. That saves the copies around them."""
        kept = np.flatnonzero(self._demand.kept(tensor))
        places = self._places[tensor][kept]
        held = (list(each) for _, each in groupby(sorted(places.tolist()), self._holder))
        spans = [range(each[0], each[-1] + 1) for each in held]
        spanned = np.concatenate(spans)
        skips_few = 0 < len(spanned) - len(places) <= _SKIPPED_SHARE * len(places) and len(spans) <= _MOST_COPIES
        if not (len(spans) == 1 or skips_few) or len(np.unique(places)) < len(places):
            return self._assemble(origin, tensor)
        inputs = np.full(len(spanned), -1)
        inputs[spanned.searchsorted(places)] = kept
        whole, *others = parts = [self._run(origin, span.start, len(span)) for span in spans]
        if others:
            whole = with_depth(tensor, len(spanned))
            self.ops.append(join_channels(origin, parts, whole))
        self._whole[tensor] = whole, inputs
        return self._whole[tensor]

    def _assemble(self, origin: Op, tensor: Tensor) -> tuple[Tensor, Array]:
        """Puts a router's output in one piece."""
        places = self._places[tensor]
        kept = places[self._demand.kept(tensor)]
        order = self._order(tensor, places if len(_runs(np.sort(kept))) < len(_runs(kept)) else None)
        output, runs = self._stand_in(tensor, order), _runs(places[order])
        if len(order) > 1 and (np.diff(places[order]) == -1).all():  # one copy can reverse them
            source = self._run(origin, int(places[order[-1]]), len(order))
            self.ops.append(gather_channels(origin, source, np.arange(len(order))[::-1], output))
        elif len(runs) > max(_MOST_COPIES, len(origin.operands), 2 * len({self._holder(first) for first, _ in runs})):
            self.ops.append(self._picked(origin, places[order], output))
        elif len(parts := [self._run(origin, *run) for run in runs]) > 1:
            is_same = output is tensor and tuple(parts) == origin.inputs
            self.ops.append(origin if is_same else join_channels(origin, parts, output))
        elif tensor in self._graph.outputs:
            self.ops.append(reshape(origin, parts[0], output))
        else:
            output = parts[0]
        self._store(tensor, output, order)
        return output, order

    def _picked(self, origin: Op, places: Array, output: Tensor) -> Op:
        holders = sorted(set(map(self._holder, places.tolist())))
        parts = [self._real[holder] for holder in holders]
        offered = np.concatenate([self._first_places[h] + np.arange(self._real[h].shape[-1]) for h in holders])
        source = parts[0]
        if len(parts) > 1:
            source = with_depth(output, len(offered))
            self.ops.append(join_channels(origin, parts, source))
        pick = selecting_convolution if len(output.shape) == 4 else gather_channels
        return pick(origin, source, offered.searchsorted(places), output)

    def _holder(self, place: int) -> int:
        return bisect_right(self._first_places, place) - 1

    def _run(self, origin: Op, first: int, count: int) -> Tensor:
        holder = self._holder(first)
        real = self._real[holder]
        if count == real.shape[-1]:
            return real
        self.ops.append(slice_channels(origin, real, first - self._first_places[holder], with_depth(real, count)))
        return self.ops[-1].outputs[0]


def _runs(places: Array) -> list[tuple[int, int]]:
    """The first place and the length of each stretch of consecutive places."""
    return [(int(run[0]), len(run)) for run in np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)]


def _unless_same(original: Op, op: Op) -> Op:
    return original if (op.inputs, op.outputs) == (original.inputs, original.outputs) else op
