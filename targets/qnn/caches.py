"""Mutable buffers of which a call replaces a few rows, as it does in a KV cache."""

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant, compact
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import declare_op
from fxdsl.dialects.types import F16, F32, I32, tensor
from fxdsl.lowering.engine import erase_dead
from fxdsl.lowering.passes import define_pass
from fxdsl.targets.pte.methods import same_axis
from fxdsl.targets.qnn.float16 import LARGEST, is_huge

write_rows = declare_op(
    "qnn.write_rows",
    "rows indices",
    {"name": str, "axis": int},
    doc="Two graph outputs, by which the runtime replaces slices of the state of this name.",
    infer=lambda rows, indices, name, axis: (),
    has_effect=True,
)


@define_pass("write-caches-by-rows")
def WRITE_CACHES_BY_ROWS(module: ModuleOp) -> None:
    """`write_state(scatter(read_state, indices, rows))` becomes `write_rows(rows, indices)`.

    A call then gives out only the new rows. Such a buffer is kept in float16 if it was float32,
    since that is what HTP reads.
    """
    writes = [op for op in all_ops(module) if op.kind is nn.write_state]
    caches = {op.attrs["name"]: [] for op in writes if _write_by_rows(op)}
    for op in all_ops(module) if caches else ():
        if op.kind in (nn.read_state, nn.write_state, write_rows) and op.attrs["name"] in caches:
            caches[op.attrs["name"]].append(op)
    for accesses in caches.values():
        _store_as_float16(accesses)


def _unshaped(value: Value) -> Value:
    return _unshaped(value.inputs[0]) if value.kind is nn.reshape else value


def _write_by_rows(write: TensorOp) -> bool:
    (whole,), name = write.inputs, write.attrs["name"]
    if (scatter := _unshaped(whole)).kind is not nn.scatter:
        return False
    base, indices, rows = scatter.inputs
    read, axis = _unshaped(base), same_axis(scatter.shape, scatter.attrs["axis"], whole.shape)
    is_own = read.kind is nn.read_state and read.attrs["name"] == name
    is_alike = read.type == whole.type and rows.type.with_shape(whole.shape) == whole.type
    if not (is_own and is_alike and rows.size) or axis is None or is_huge(rows):
        return False
    with Builder(write) as builder:
        builder.location = write.location
        write_rows.results(rows, nn.cast(indices, dtype=I32), name=name, axis=axis)
    write.detach()
    write.erase()
    erase_dead([whole.producer])
    return True


def _store_as_float16(accesses: list[TensorOp]) -> None:
    if not all(map(_fits_float16, accesses)):
        return
    for op in accesses:
        with Builder(op) as builder:
            builder.location = op.location
            if op.kind is nn.read_state:
                initial = nn.cast(nn.const(op.attrs["value"]), dtype=F16).constant
                attrs = {**op.attrs, "value": initial}
                stored = nn.read_state(**attrs, out=tensor(op.output.shape, F16))
                op.output.replace_all_uses_with(nn.cast(stored, dtype=F32))
                erase_dead([op])
            else:
                op.operands[0] = nn.cast(op.inputs[0], dtype=F16)


def _fits_float16(access: TensorOp) -> bool:
    value = (*access.inputs, *access.outputs)[0]
    initial: Constant | None = access.attrs.get("value")
    is_small = initial is None or abs(compact(initial.array)).max() <= LARGEST
    return value.dtype == F32 and value.quant is None and is_small
