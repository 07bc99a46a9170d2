"""ExecuTorch's bundled program: a `.pte` with test cases that its stock runners check.

Field positions follow `devtools/bundled_program/schema/bundled_program_schema.fbs`.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import Array
from fxdsl.targets.flatbuffer import MAX_BYTES, Bytes, Layout, Table
from fxdsl.targets.pte import schema
from fxdsl.targets.pte.editing import INITIAL_STATE
from fxdsl.targets.pte.reader import Program, Tensor

Case = tuple[Sequence[Array], Sequence[Array]]
"""Inputs and expected outputs, in the types and shapes that the program declares."""

_VERSION, _TENSOR, _DATA_ALIGNMENT = 2, 1, 16
_ROOM_FOR_TABLES = 1 << 20


def write_bundle(pte: bytes, cases: Mapping[str, Sequence[Case]]) -> Bytes:
    """Where methods take state as arguments, each case gets its initial values."""
    program, layout = Program(pte), Layout()
    giving = program.methods.get(INITIAL_STATE)
    state = [program.initial_value(buffer) for buffer in giving.outputs] if giving else []
    arrays = (a for calls in cases.values() for ins, outs in calls for a in (*ins, *outs, *state))
    if len(pte) + sum(array.nbytes for array in arrays) + _ROOM_FOR_TABLES > MAX_BYTES:
        raise CompileError("a .bpte file ends at 2 GB, which this model passes; save a .pte")

    def value(array: Array, declared: Tensor) -> Table:
        stored = array.transpose(declared.dim_order).ravel()
        content = {
            0: np.int8(schema.SCALAR_TYPES[array.dtype]),
            1: schema.ints(array.shape),
            2: layout.array(stored.view(np.uint8), _DATA_ALIGNMENT),
            3: np.array(declared.dim_order, np.uint8),
        }
        return {0: np.uint8(_TENSOR), 1: content}

    def case(name: str, inputs: Sequence[Array], outputs: Sequence[Array]) -> Table:
        method = program.methods[name]
        return {
            0: [*map(value, (*inputs, *state), method.inputs)],
            1: [*map(value, outputs, method.outputs)],
        }

    root = {
        0: np.uint32(_VERSION),
        1: [{0: name, 1: [case(name, *call) for call in calls]} for name, calls in cases.items()],
        2: layout.array(np.frombuffer(pte, np.uint8), schema.ALIGNMENT),
    }
    return layout.finish(layout.add(root), b"BP08")
