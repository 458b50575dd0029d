"""Cuts and pads arrays of weights."""

import numpy as np

from ethos_cp.ir.graph import Array


def in_pieces(values: Array, axis: int, size: int) -> list[Array]:
    """The whole pieces of `size` along `axis`, then any shorter last one; `axis` becomes (piece, place in it)."""
    whole = values.shape[axis] // size * size
    before = (slice(None),) * axis
    parts = (values[(*before, slice(whole))], values[(*before, slice(whole, None))])
    return [
        part.reshape(*part.shape[:axis], -1, min(size, part.shape[axis]), *part.shape[axis + 1 :])
        for part in parts
        if part.size
    ]


def zero_padded(values: Array, axis: int, size: int) -> Array:
    if values.shape[axis] == size:
        return values
    zeros = np.zeros((*values.shape[:axis], size - values.shape[axis], *values.shape[axis + 1 :]), values.dtype)
    return np.concatenate((values, zeros), axis=axis)
