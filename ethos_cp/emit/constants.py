"""Lays out region 0: weights, scales, tables and constant operands, each distinct one once."""

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.hw.target import CONSTANTS
from ethos_cp.schedule.placed_views import ByteRange


class ConstantPool:
    def __init__(self) -> None:
        self._addresses: dict[bytes, int] = {}
        self._data = bytearray()

    def add(self, data: bytes) -> ByteRange:
        if data not in self._addresses:
            self._addresses[data] = len(self._data)
            self._data += data + bytes(-len(data) % ALIGNMENT_BYTES)
        return ByteRange(CONSTANTS, self._addresses[data], self._addresses[data] + len(data))

    def __bytes__(self) -> bytes:
        # The driver needs an aligned address for the region even if it is unused, and an empty tensor has none.
        return bytes(self._data) or bytes(ALIGNMENT_BYTES)
