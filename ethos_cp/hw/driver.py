"""The framing that the streams of all families share, and the header that Arm's driver reads before them."""

PAYLOAD_TAG = b"COP1"
ACTION_CONFIG = 0x00100001
ACTION_STREAM = 2
ACTION_NOP = 5

# The second form of header: its tag, version and length, then an entry's type and length, then that entry's metadata.
PAYLOAD_2_TAG = b"COP2"
PAYLOAD_2_HEADER = "<4s2HQ 2I I4s2HI 3IQ"
ENTRY_STREAM = 1
METADATA_TAG = b"VEUM"
SHARED_ADDRESSES, LOCAL_ADDRESSES = 1, 2  # of inputs and outputs: in the arena, or in regions of their own

PAYLOAD_BIT = 0x4000  # a word is `param << 16 | code`, and a code with this bit is followed by a 32-bit word
# The codes that select the region of the IFM, the OFM, the weights, the scales, a DMA's two ends and IFM2.
REGION_CODES = (0x10F, 0x11F, 0x128, 0x129, 0x130, 0x131, 0x18F)
