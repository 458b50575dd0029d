"""A compiled model as a C header and source, with the sizes and operators that its firmware needs."""

import re
from collections.abc import Iterable

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.ir.graph import Op
from ethos_cp.ir.micro import resolver_method
from ethos_cp.report.footprint import MEMORY_LABELS, MEMORY_STEMS, Footprint
from ethos_cp.report.self_test import SelfTest
from ethos_cp.version import VERSION

_BYTES_PER_LINE = 16
_HEX = [f"0x{byte:02x}," for byte in range(256)]
_BANNER = f"/* Written by ethos-cp {VERSION}. Compile the model again instead of editing this file. */"


def c_identifier(name: str) -> str:
    identifier = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")
    return identifier if identifier[:1].isalpha() else f"model_{identifier}".rstrip("_")


def c_header(name: str, footprint: Footprint, ops: Iterable[Op], arena_alignment: int, test: SelfTest | None) -> str:
    """`name` is a C identifier, and `ops` are those of the compiled file."""
    prefix = name.upper()
    target = footprint.target
    constants, arena, _ = (MEMORY_LABELS[memory.kind] for memory in target.regions)
    totals = {MEMORY_STEMS[kind].upper(): size for kind, size in footprint.by_memory.items()}
    newline = "\n"
    return f"""{_BANNER}
#ifndef {prefix}_MODEL_H
#define {prefix}_MODEL_H

#include <stdint.h>

#define {prefix}_NPU {_string(target.npu.name)}
#define {prefix}_SYSTEM_CONFIG {_string(target.system_config)}
#define {prefix}_MEMORY_MODE {_string(target.memory_mode)}

/* Exact sizes: the model in {constants}, its planned arena in {arena}, and the driver's fast memory in SRAM. */
#define {prefix}_MODEL_BYTES {footprint.file_bytes}
#define {prefix}_ARENA_BYTES {footprint.arena_bytes}
#define {prefix}_CACHE_BYTES {footprint.cache_bytes}

/* The same three, added up for each memory. */
{newline.join(f"#define {prefix}_{memory}_BYTES {size}" for memory, size in totals.items())}

/* The arena to give the interpreter: the larger of the planned arena and the cache, plus an allowance for the
   runtime's own records. The allowance is an estimate; arena_used_bytes() gives your build's figure. */
#define {prefix}_RUNTIME_ALLOWANCE_BYTES {footprint.allowance_bytes}
#define {prefix}_TENSOR_ARENA_BYTES {footprint.tensor_arena_bytes}
#define {prefix}_TENSOR_ARENA_ALIGNMENT {arena_alignment}

{_operators(prefix, ops)}

#ifdef __cplusplus
extern "C" {{
#endif

extern const uint8_t {name}_model[{prefix}_MODEL_BYTES];
{test.declarations(name) if test else ""}
#ifdef __cplusplus
}}
#endif

#endif
"""


def c_source(name: str, header_file: str, model: bytes, section: str | None, test: SelfTest | None) -> str:
    rows = (model[start : start + _BYTES_PER_LINE] for start in range(0, len(model), _BYTES_PER_LINE))
    body = "\n".join(f"    {' '.join(map(_HEX.__getitem__, row))}" for row in rows)
    placement = f", section({_string(section)})" if section else ""
    return f"""{_BANNER}
#include "{header_file}"

/* The NPU's driver rejects a model that is not aligned. */
__attribute__((aligned({ALIGNMENT_BYTES}){placement}))
const uint8_t {name}_model[{name.upper()}_MODEL_BYTES] = {{
{body}
}};
{test.definitions(name) if test else ""}"""


def _operators(prefix: str, ops: Iterable[Op]) -> str:
    methods = {op.custom_code or op.kind: resolver_method(op) for op in ops}
    calls = "".join(f"        (resolver).Add{method}(); \\\n" for method in methods.values() if method)
    caveat = "" if all(methods.values()) else "\n   It leaves out the operators that the resolver has no method for."
    return f"""/* The operators to register. The last macro adds them to a tflite::MicroMutableOpResolver.{caveat} */
#define {prefix}_OPERATOR_COUNT {len(methods)}
#define {prefix}_OPERATOR_NAMES {", ".join(map(_string, methods))}
#define {prefix}_REGISTER_OPERATORS(resolver) \\
    do {{ \\
{calls}    }} while (0)"""


def _string(text: str) -> str:
    """Octal escapes end after three digits, so no name can run on into code, a trigraph or a comment."""
    escaped = re.sub(rb"[^\w .,-]", lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'
