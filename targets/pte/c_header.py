"""A `.pte` file as a C header, with the sizes and quantization that firmware needs beside it."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fxdsl.dialects.types import TensorType
from fxdsl.targets.pte import schema
from fxdsl.targets.pte.reader import DeclaredMethod, Program, Tensor

Signature = tuple[Sequence[TensorType], Sequence[TensorType]]
Macros = Iterator[tuple[str, object]]

_BYTES_PER_LINE = 16
_HEX = np.array([b"0x%02x," % byte for byte in range(256)])

_TEMPLATE = """\
/* An ExecuTorch program, written by fxdsl. For each method:
 *   ARENA_SIZES  the memory-planned buffers to give the runtime, of ARENA_BYTES in all
 *   SCALAR_TYPE  a value of executorch::aten::ScalarType
 *   DIM_ORDER    the axes of SHAPE, from the outermost in memory to the innermost
 *   SCALE        real = (stored - ZERO_POINT) * SCALE
 * SCRATCH_BYTES is what a delegate takes from the temporary allocator. */
#ifndef {upper}_PTE_H
#define {upper}_PTE_H

#include <stdalign.h>
#include <stdint.h>

{macros}

/* Define this to place the program, as in __attribute__((section("network_model_sec"))). */
#ifndef {upper}_PTE_ATTRIBUTES
#define {upper}_PTE_ATTRIBUTES
#endif

alignas({alignment}) static const uint8_t {lower}_pte[{upper}_PTE_BYTES] {upper}_PTE_ATTRIBUTES = {{
"""


def write_header(
    name: str, pte: bytes, signatures: Mapping[str, Signature], sizes: Mapping[str, int]
) -> bytes:
    """`name` starts every identifier. `sizes` are further macros, by the ends of their names."""
    methods, prefix = Program(pte).methods, _identifier(name).removesuffix("_PTE")
    operators = sorted({operator for method in methods.values() for operator in method.operators})
    groups: list[dict[str, object]]
    groups = [{"PTE_BYTES": len(pte), "OPERATORS": _string(",".join(operators)), **sizes}]
    taken = set(groups[0])
    for method in methods.values():
        macros, label = dict(_method(method, signatures)), _identifier(method.name)
        while any(f"{label}_{key}" in taken for key in macros):
            label += "_X"
        groups.append({f"{label}_{key}": value for key, value in macros.items()})
        taken.update(groups[-1])
    lines = ("\n".join(f"#define {prefix}_{k} {v}" for k, v in group.items()) for group in groups)
    head = _TEMPLATE.format(
        upper=prefix, lower=prefix.lower(), macros="\n\n".join(lines), alignment=schema.ALIGNMENT
    )
    return b"".join([head.encode(), *_hex_lines(pte), b"\n};\n\n#endif\n"])


def _method(method: DeclaredMethod, signatures: Mapping[str, Signature]) -> Macros:
    yield "NAME", _string(method.name)
    yield "ARENA_COUNT", len(method.arenas)
    yield "ARENA_SIZES", _list(method.arenas)
    yield "ARENA_BYTES", sum(method.arenas)
    sides = ("INPUT", method.inputs), ("OUTPUT", method.outputs)
    for (role, ports), types in zip(sides, signatures.get(method.name, ((), ()))):
        yield f"{role}_COUNT", len(ports)
        for index, port in enumerate(ports):
            type_ = types[index] if index < len(types) else port.type  # state comes last
            yield from ((f"{role}_{index}_{key}", value) for key, value in _port(port, type_))


def _port(port: Tensor, type_: TensorType) -> Macros:
    yield "SCALAR_TYPE", f"{schema.SCALAR_TYPES[port.type.dtype]} /* {port.type.dtype.name} */"
    yield "BYTES", port.type.nbytes
    yield "RANK", port.type.rank
    yield "SHAPE", _list(port.type.shape)
    yield "DIM_ORDER", _list(port.dim_order)
    if (quant := type_.quant) is not None:
        scales = [np.format_float_scientific(np.float32(s)) + "f" for s in quant.scale.ravel()]
        zero_points = quant.zero_point.ravel().tolist()
        yield "SCALE", scales[0] if quant.per_tensor else _list(scales)
        yield "ZERO_POINT", f"({zero_points[0]})" if quant.per_tensor else _list(zero_points)


def _identifier(text: str) -> str:
    word = re.sub(r"[^A-Z0-9]+", "_", text.upper()).strip("_")
    return word if word[:1].isalpha() else f"MODEL_{word}".rstrip("_")


def _string(text: str) -> str:
    """Octal escapes end after three digits, whatever follows them."""
    escaped = re.sub(rb"[^\w .,:-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _list(items: Sequence[object]) -> str:
    return "{" + ", ".join(map(str, items or [0])) + "}"  # C has no empty initializer


def _hex_lines(data: bytes) -> list[bytes]:
    cells = _HEX[np.frombuffer(data, np.uint8)]
    whole = len(cells) - len(cells) % _BYTES_PER_LINE
    lines = cells[:whole].view(np.uint8).reshape(-1, _BYTES_PER_LINE * _HEX.itemsize)
    ended = np.pad(lines, ((0, 0), (0, 1)), constant_values=ord("\n"))
    return [ended.tobytes(), cells[whole:].tobytes()]
