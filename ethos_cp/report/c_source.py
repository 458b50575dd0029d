"""A compiled model as a C header and source, with the sizes and operators that its firmware needs."""

import math
import re
from collections.abc import Iterable, Iterator

from ethos_cp.formats.format import CompiledFile
from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.image import Image
from ethos_cp.ir.micro import is_unloadable, resolver_method
from ethos_cp.ir.runtime import resource_variables
from ethos_cp.report.footprint import MEMORY_LABELS, MEMORY_STEMS, Footprint
from ethos_cp.report.self_test import C_TYPES, SelfTest
from ethos_cp.version import VERSION

_BYTES_PER_LINE = 16
_HEX = [f"0x{byte:02x}," for byte in range(256)]
_BANNER = f"/* Written by ethos-cp {VERSION}. Compile the model again instead of editing this file. */"


def c_identifier(name: str) -> str:
    identifier = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")
    return identifier if identifier[:1].isalpha() else f"model_{identifier}".rstrip("_")


def c_header(
    name: str, footprint: Footprint, compiled: CompiledFile, arena_alignment: int, test: SelfTest | None
) -> str:
    """`name` is a C identifier."""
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
   runtime's own records. CMSIS-NN's kernels need more, so define CMSIS_NN here if the runtime is built with them. */
#define {prefix}_CMSIS_NN_BYTES {footprint.optimised_kernel_bytes}
#if UINTPTR_MAX <= 0xffffffffu && !defined(CMSIS_NN)
{_arena(prefix, footprint, footprint.tensor_arena_bytes)}
#elif UINTPTR_MAX <= 0xffffffffu
{_arena(prefix, footprint, footprint.tensor_arena_bytes + footprint.optimised_kernel_bytes)}
#else
{_arena(prefix, footprint, footprint.host_arena_bytes)}
#endif
#define {prefix}_TENSOR_ARENA_ALIGNMENT {arena_alignment}

/* If this is not 0, the interpreter needs a tflite::MicroResourceVariables of this size. */
#define {prefix}_RESOURCE_VARIABLE_COUNT {len(resource_variables(compiled.all_ops))}

{_operators(prefix, compiled.all_ops)}

{newline.join(_edges(prefix, compiled.image))}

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


def _arena(prefix: str, footprint: Footprint, size_bytes: int) -> str:
    allowance_bytes = size_bytes - max(footprint.arena_bytes, footprint.cache_bytes)
    return (
        f"#define {prefix}_RUNTIME_ALLOWANCE_BYTES {allowance_bytes}\n#define {prefix}_TENSOR_ARENA_BYTES {size_bytes}"
    )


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


def _edges(prefix: str, image: Image) -> Iterator[str]:
    yield "/* The inputs and outputs. A quantised value q stands for SCALE * (q - ZERO_POINT). */"
    yield f"#define {prefix}_SIGNATURE_COUNT {len(image.entries)}"
    if is_unloadable(image):
        yield "/* Warning: TensorFlow Lite Micro cannot load this model. Compile one signature, with --signature. */"
    for position, number in enumerate(image.entries):
        _, inputs, outputs = image.subgraphs[number]
        stem = f"{prefix}_SIGNATURE_{position}" if position else prefix
        for role, tensors in (("INPUT", inputs), ("OUTPUT", outputs)):
            yield f"#define {stem}_{role}_COUNT {len(tensors)}"
            for index, tensor in enumerate(tensors):
                yield from (f"#define {stem}_{role}_{index}_{name} {value}" for name, value in _facts(tensor))


def _facts(tensor: Tensor) -> Iterator[tuple[str, object]]:
    yield "NAME", _string(tensor.name)
    if tensor.dtype in C_TYPES:
        yield "TYPE", C_TYPES[tensor.dtype]
    yield "RANK", len(tensor.shape)
    yield "SHAPE", f"{{{', '.join(map(str, tensor.shape or (1,)))}}}"
    yield "BYTES", tensor.size_bytes or 0
    quantisation = tensor.quantisation
    if quantisation and len(quantisation.scales) == 1 and math.isfinite(quantisation.scale):
        yield "SCALE", f"{quantisation.scale:.8e}f"  # nine digits give the same float32
        yield "ZERO_POINT", f"({quantisation.zero_point})" if quantisation.zero_point < 0 else quantisation.zero_point


def _string(text: str) -> str:
    """Octal escapes end after three digits, so no name can run on into code, a trigraph or a comment."""
    escaped = re.sub(rb"[^\w .,-]", lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'
