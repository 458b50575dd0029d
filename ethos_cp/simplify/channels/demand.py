"""Decides which channels each tensor keeps, and what order would suit its readers."""

from collections.abc import Sequence

import networkx as nx
import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.ir.graph import Array, Graph, Tensor
from ethos_cp.simplify.channels.ranges import Ranges, windows
from ethos_cp.simplify.channels.roles import Channelwise, Mixer, Role, Router, bias_of
from ethos_cp.simplify.parts import values

PLACES = 1 << 20  # a destination is its number times this, plus a place in it
NOWHERE = 1 << 60

# With one channel, a tensor would broadcast and per-channel weights would count as per-tensor, which rounds otherwise.
_LEAST_DEPTH = 2
# So many dead channels stay if that keeps each pixel aligned to the bus, which gains more than their work costs.
_ALIGNING_SHARE = 1 / 32


class Demand:
    """Tensors that channelwise operators tie together form a family, which has one choice and order of channels."""

    def __init__(self, graph: Graph, roles: Sequence[Role], ranges: Ranges | None) -> None:
        """Without `ranges`, every weight is taken to matter."""
        self._graph, self._ranges = graph, ranges
        self._roles = {role.op: role for role in roles}
        self._routers = [role for role in roles if isinstance(role, Router)]
        tensors = dict.fromkeys(tensor for role in roles for tensor in (*role.maps, role.output))
        self._families: nx.utils.UnionFind[Tensor] = nx.utils.UnionFind(tensors)
        for role in roles:
            if isinstance(role, Channelwise):
                self._families.union(role.output, *role.maps)
        fixed = {tensor for tensor in tensors if self._is_fixed(tensor)}
        self._pinned = {self.family(tensor) for tensor in fixed}
        # A needed channel must hold its true values. One that is only kept may hold anything.
        self.needed = {tensor: np.full(tensor.shape[-1], tensor in fixed) for tensor in tensors}
        self.read: dict[Role, Array] = {}  # the input channels that each operator needs, routers aside
        for role in reversed(roles):
            self._pass_need(role)
        self._kept = {self.family(tensor): np.zeros(tensor.shape[-1], bool) for tensor in tensors}
        for tensor, needed in self.needed.items():
            self.kept(tensor)[needed] = True
        self._settle_kept()
        self._destinations = {family: np.full(len(kept), NOWHERE) for family, kept in self._kept.items()}
        for number, router in reversed(list(enumerate(self._routers))):
            self._pass_destinations(number, router)

    def family(self, tensor: Tensor) -> Tensor:
        return self._families[tensor]

    def kept(self, tensor: Tensor) -> Array:
        return self._kept[self.family(tensor)]

    def is_pinned(self, tensor: Tensor) -> bool:
        """Whether it must keep all its channels, in their order."""
        return self.family(tensor) in self._pinned

    def destinations(self, tensor: Tensor) -> Array:
        """For each channel, the first tensor that routers put it in."""
        return self._destinations[self.family(tensor)]

    def is_virtual(self, tensor: Tensor) -> bool:
        """Whether it need not exist as a whole, because its readers can pick its channels from where they are."""
        if self.is_pinned(tensor):
            return False
        maker, readers = self._roles[self._graph.producer[tensor]], self._readers(tensor)
        if isinstance(maker, Router) and maker.gathers:
            return not any(isinstance(reader, Channelwise) for reader in readers)
        if isinstance(maker, Router):
            return all(isinstance(reader, Router) and reader.gathers for reader in readers)
        # A piece of a fully connected layer might have one channel: see _LEAST_DEPTH.
        return maker.op.kind == "CONV_2D" and all(
            isinstance(reader, Router) and (reader.gathers or self.is_virtual(reader.output)) for reader in readers
        )

    def _readers(self, tensor: Tensor) -> list[Role]:
        return [self._roles[op] for op in self._graph.consumers(tensor)]

    def _is_fixed(self, tensor: Tensor) -> bool:
        graph = self._graph
        if tensor in graph.outputs or graph.producer.get(tensor) not in self._roles:
            return True
        return any(op not in self._roles or tensor not in self._roles[op].maps for op in graph.consumers(tensor))

    def _pass_need(self, role: Role) -> None:
        wanted = self.needed[role.output]
        if isinstance(role, Router):
            for tensor, channels, outputs in role.routes:
                self.needed[tensor][channels[wanted[outputs]]] = True
        else:
            self.read[role] = self._read_by(role, wanted) if isinstance(role, Mixer) else wanted
            for tensor in role.maps:
                self.needed[tensor] |= self.read[role]

    def _read_by(self, mixer: Mixer, outputs: Array) -> Array:
        """The input channels that these outputs depend on, but for constants that can go into the bias."""
        source, bias = mixer.op.operands[0], bias_of(mixer.op)
        if self._ranges is None:
            return np.ones(source.shape[-1], bool)
        low, high = self._ranges.centred(mixer.op)
        is_read = (mixer.weights if outputs.all() else mixer.weights[outputs]).any(axis=(0, 1))
        folds = (low == high) & (low != 0) & is_read
        # Padding is zero, whatever the constant. A bias where there was none would change a 16-bit kernel's rounding.
        if folds.any() and windows(mixer.op).all() and (bias or source.dtype != "int16"):
            most = np.abs(mixer.weights[:, :, folds].sum(axis=1)) @ np.abs(low[folds])
            if (most + np.abs(values(bias).ravel().astype(float) if bias else 0))[outputs].max() < 2**31:
                is_read &= ~folds
        return np.asarray(is_read & ((low != 0) | (high != 0)))

    def _settle_kept(self) -> None:
        """A concatenation keeps just what its inputs keep: dropping more would turn views into copies."""
        for kept in self._kept.values():
            _fill(kept, _LEAST_DEPTH)
            missing = -kept.sum() % BRICK_CHANNELS
            if len(kept) % BRICK_CHANNELS == 0 and missing <= _ALIGNING_SHARE * kept.sum():
                _fill(kept, kept.sum() + missing)
        joins = {router for router in self._routers if not router.gathers and not self.is_virtual(router.output)}
        count = -1
        while count != (count := sum(int(kept.sum()) for kept in self._kept.values())):
            for router in (*reversed(self._routers), *self._routers):
                whole = self.kept(router.output)
                for tensor, channels, outputs in router.routes:
                    part = self.kept(tensor)
                    part[channels[whole[outputs]]] = True
                    if router in joins:
                        if len(part) % BRICK_CHANNELS == 0:  # so that the next part still starts on a brick
                            _fill(part, part.sum() + -part.sum() % BRICK_CHANNELS)
                        whole[outputs] |= part

    def _pass_destinations(self, number: int, router: Router) -> None:
        output = router.output
        here = number * PLACES + np.arange(output.shape[-1]) * self.is_pinned(output)
        here[~self.kept(output)] = NOWHERE
        if self.is_virtual(output) and not any(isinstance(reader, Mixer) for reader in self._readers(output)):
            here = self.destinations(output)
        for tensor, channels, outputs in router.routes:
            np.minimum.at(self.destinations(tensor), channels, here[outputs])


def _fill(kept: Array, count: int) -> None:
    kept[np.flatnonzero(~kept)[: max(count - kept.sum(), 0)]] = True
