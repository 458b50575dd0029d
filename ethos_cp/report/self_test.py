"""Plain C that feeds a model seeded inputs on the board, and compares checksums of its outputs with the reference's."""

import math
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.ir.graph import Array, Graph, Tensor

# Each run draws from this part of an input's range. Noise alone would average out to nearly the same outputs.
_SHARES = ((0, 1), (0.375, 0.625), (0.5, 1), (0, 0.5))
_RUNS_WITH_STATE = 8
_FLOAT_BITS = 15  # of a float input, so that every machine computes it exactly
C_TYPES = {"bool": "uint8_t", "float32": "float"} | {
    f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


class _Input(NamedTuple):
    tensor: Tensor
    step: float  # a power of two; 1 for integers
    ranges: tuple[tuple[int, int], ...]  # by run: the least number of steps, and how many values there are


@dataclass(frozen=True)
class SelfTest:
    inputs: tuple[_Input, ...]
    output_bytes: tuple[int, ...]
    checksums: tuple[tuple[int, ...], ...]  # by run and output

    @staticmethod
    def of(source: bytes, graph: Graph) -> "SelfTest":
        from ethos_cp.verify import run_reference  # a plain compile does not wait for it

        has_state = any(op.touches_state for op in graph.ops)
        runs = _RUNS_WITH_STATE if has_state else len(_SHARES)
        inputs = tuple(_input(graph, tensor, runs) for tensor in graph.inputs)
        reference = run_reference(source, [_values(each, number) for number, each in enumerate(inputs)])
        for code in reference.stand_ins:
            raise InputError(f"no reference kernel runs the custom operator {code}: leave --self-test out")
        outputs = [[np.asarray(array).tobytes() for array in run] for run in reference.outputs]
        return SelfTest(inputs, tuple(map(len, outputs[0])), tuple(tuple(map(zlib.crc32, run)) for run in outputs))

    @property
    def is_blind(self) -> bool:
        return len(self.checksums) > 1 and len(set(self.checksums)) == 1

    def declarations(self, name: str) -> str:
        prefix = name.upper()
        return f"""
#define {prefix}_SELF_TEST_RUNS {len(self.checksums)}
#define {prefix}_SELF_TEST_INPUTS {len(self.inputs)}
#define {prefix}_SELF_TEST_OUTPUTS {len(self.output_bytes)}

/* The whole test. `inputs` and `outputs` hold the addresses of the model's tensors, in its own order, and `invoke`
   runs one inference and returns 0 if that worked. A model with state must be freshly allocated or reset.
   Returns 0 for a pass, and otherwise the number, from 1, of the first run that failed. */
int {name}_self_test_run(void *const inputs[], const void *const outputs[], int (*invoke)(void *), void *context);

/* Its two steps, for a runtime that needs its own loop. Runs count from 0, and must be made in order.
   The check returns 0 if the output is right. */
void {name}_self_test_fill(int run, int input, void *data);
int {name}_self_test_check(int run, int output, const void *data);
"""

    def definitions(self, name: str) -> str:
        prefix = name.upper()
        cases = "".join(_fill_case(name, number, each) for number, each in enumerate(self.inputs))
        checksums = "".join(f"        {{{', '.join(f'0x{crc:08x}u' for crc in run)}}},\n" for run in self.checksums)
        draw = _DRAW.format(name=name) if self.inputs else ""
        return f"""{draw}
void {name}_self_test_fill(int run, int input, void *data) {{
    (void)run;
    (void)data;
    switch (input) {{
{cases}    default:
        break;
    }}
}}

int {name}_self_test_check(int run, int output, const void *data) {{
    static const uint32_t sizes[] = {{{", ".join(map(str, self.output_bytes))}}};
    static const uint32_t checksums[][{prefix}_SELF_TEST_OUTPUTS] = {{
{checksums}    }};
    uint32_t crc = 0xffffffffu;
    for (uint32_t i = 0; i < sizes[output]; i++) {{
        crc ^= ((const uint8_t *)data)[i];
        for (int bit = 0; bit < 8; bit++) {{
            crc = (crc >> 1) ^ ((crc & 1u) ? 0xedb88320u : 0u);
        }}
    }}
    return (crc ^ 0xffffffffu) != checksums[run][output];
}}

int {name}_self_test_run(void *const inputs[], const void *const outputs[], int (*invoke)(void *), void *context) {{
    for (int run = 0; run < {prefix}_SELF_TEST_RUNS; run++) {{
        for (int input = 0; input < {prefix}_SELF_TEST_INPUTS; input++) {{
            {name}_self_test_fill(run, input, inputs[input]);
        }}
        if (invoke(context) != 0) {{
            return run + 1;
        }}
        for (int output = 0; output < {prefix}_SELF_TEST_OUTPUTS; output++) {{
            if ({name}_self_test_check(run, output, outputs[output]) != 0) {{
                return run + 1;
            }}
        }}
    }}
    return 0;
}}
"""


def _input(graph: Graph, tensor: Tensor, runs: int) -> _Input:
    from ethos_cp.verify.stimuli import range_of

    if tensor.dtype not in C_TYPES:
        raise InputError(f"input {tensor.name!r} is {tensor.dtype}, which plain C cannot fill: leave --self-test out")
    low, high, _ = range_of(graph, tensor)
    step = 2.0 ** (math.frexp(max(-low, high))[1] - _FLOAT_BITS) if tensor.dtype == "float32" else 1.0
    shares = (_SHARES[run % len(_SHARES)] for run in range(runs))
    ends = ([round((low + share * (high - low)) / step) for share in pair] for pair in shares)
    return _Input(tensor, step, tuple((first, last - first + 1) for first, last in ends))


def _values(each: _Input, number: int) -> Array:
    """For all runs, as `_DRAW` makes them."""
    least, count = np.array(each.ranges).T[:, :, None]
    runs, places = np.ogrid[: len(each.ranges), : each.tensor.size]
    bits = (places + (runs * 256 + number + 1) * 0x9E3779B9).astype(np.uint32)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ bits >> 16) * np.uint32(factor)
    values = (least + (bits ^ bits >> 16) % count) * each.step
    return np.asarray(values.astype(each.tensor.dtype).reshape(len(each.ranges), *each.tensor.shape))


_DRAW = """
/* A hash of the element's place, brought into a range that is given as its least value and its length. */
static int32_t {name}_self_test_draw(int run, int input, uint32_t place, const int32_t range[2]) {{
    uint32_t bits = place + (uint32_t)(run * 256 + input + 1) * 0x9e3779b9u;
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 16)) * 0xc2b2ae35u;
    return range[0] + (int32_t)((bits ^ (bits >> 16)) % (uint32_t)range[1]);
}}
"""


def _fill_case(name: str, number: int, each: _Input) -> str:
    if not each.tensor.size:
        return ""
    c_type, ranges = C_TYPES[each.tensor.dtype], ", ".join(f"{{{least}, {count}}}" for least, count in each.ranges)
    scaling = f" * {each.step!r}f" if c_type == "float" else ""
    return f"""    case {number}: {{
        static const int32_t ranges[][2] = {{{ranges}}};
        for (uint32_t i = 0; i < {each.tensor.size}u; i++) {{
            (({c_type} *)data)[i] = ({c_type}){name}_self_test_draw(run, input, i, ranges[run]){scaling};
        }}
        break;
    }}
"""
