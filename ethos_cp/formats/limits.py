"""The largest inputs that we take on. Each is far above any model that fits a microcontroller."""

from ethos_cp.formats.files import MAX_FILE_BYTES

MAX_TENSOR_BYTES = 256 << 20
MAX_CONSTANT_BYTES = 2 * MAX_FILE_BYTES  # of all tensors; several can share one buffer
MAX_OPERATORS = 20_000
MAX_TENSORS = 100_000  # also bounds buffers and every other list of records
MAX_RECORDS = 500_000
MAX_RANK = 16
MAX_NESTING = 16  # of subgraphs
