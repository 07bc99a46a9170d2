"""What a runner must know of a `.tosa` file: each method's tensors, state and regions."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tosa.CondIfAttribute import CondIfAttribute
from tosa.DType import DType as ElementType
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import I8, TensorType, tensor
from fxdsl.targets.tosa.writer import ELEMENT_TYPES, UNSIGNED

DTYPES = {code: dtype for dtype, code in ELEMENT_TYPES.items()} | {ElementType.INT4: I8}
BOUNDARY_NAME = re.compile(rf"(?:(.*)\.)?(input|output)_(\d+)(?:{UNSIGNED})?", re.DOTALL)
DAMAGE = (struct.error, LookupError, TypeError, ValueError, AttributeError)
"""What the schema's generated classes raise on bytes that are no whole file."""


def items(table: Any, field: str) -> Iterator[Any]:
    """The elements of a vector, from the schema's generated classes."""
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


@dataclass(eq=False)
class Region:
    """One function of a file."""

    table: Any
    """Its `TosaRegion`."""
    method: str
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]
    variables: dict[str, TensorType]
    callees: list[str]


def read_regions(data: bytes | bytearray | memoryview) -> dict[str, Region]:
    try:
        if bytes(data[4:8]) == b"TOSA":
            regions = items(TosaGraph.GetRootAs(data), "Regions")
            if found := {region.Name().decode(): _read_region(region) for region in regions}:
                return found
    except DAMAGE:
        pass
    raise CompileError("this is not a whole TOSA 1.0 file")


def _read_region(region: Any) -> Region:
    block, method = region.Blocks(0), "forward"
    tensors = {table.Name().decode(): table for table in items(block, "Tensors")}
    ends = {
        "input": [name.decode() for name in items(block, "Inputs")],
        "output": [name.decode() for name in items(block, "Outputs")],
    }
    for name, table in tensors.items():
        if match := BOUNDARY_NAME.fullmatch(name):
            method = match[1] or method
            if 0 in items(table, "Shape"):
                ends[match[2]].insert(int(match[3]), name)
    variables = [name for name, table in tensors.items() if table.Variable()]
    types = (
        {n: tensor_type(n, tensors[n]) for n in names} for names in (*ends.values(), variables)
    )
    return Region(region, method, *types, callees=list(_callees(block)))


def tensor_type(name: str, table: Any) -> TensorType:
    dtype = DTYPES[table.Type()]
    return tensor(
        items(table, "Shape"), np.dtype(f"u{dtype.itemsize}") if name.endswith(UNSIGNED) else dtype
    )


def _callees(block: Any) -> Iterator[str]:
    for operator in items(block, "Operators"):
        if operator.Op() in (Op.COND_IF, Op.WHILE_LOOP):
            table, attribute = operator.Attribute(), CondIfAttribute()  # both hold two names
            attribute.Init(table.Bytes, table.Pos)
            yield from (n.decode() for n in (attribute.ThenGraph(), attribute.ElseGraph()) if n)
