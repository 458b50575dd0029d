"""What a back end remembers of weights, so that all the plans of one program share the work."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from ethos_cp.ir.graph import Array

Made = TypeVar("Made")


class ByContents:
    """Wraps an encoder. Slices of one layer are new arrays each time, so they are known by their bytes."""

    def __init__(self, encode: Callable[..., tuple[bytes, ...]]) -> None:
        self._encode = encode
        self._done: dict[Hashable, tuple[bytes, ...]] = {}

    def __call__(self, values: Array, *settings: Hashable) -> tuple[bytes, ...]:
        key = hashlib.sha256(values.tobytes()).digest(), values.shape, settings
        if key not in self._done:
            self._done[key] = self._encode(values, *settings)
        return self._done[key]


class ByIdentity(Generic[Made]):
    """Makes one thing for each array. Lowering has already made equal weights one array."""

    def __init__(self, make: Callable[[Array], Made]) -> None:
        self._make = make
        self._made: dict[int, tuple[Array, Made]] = {}  # with the array, so that no other gets its identity

    def __call__(self, values: Array) -> Made:
        if id(values) not in self._made:
            self._made[id(values)] = values, self._make(values)
        return self._made[id(values)][1]
