"""All rules that only the U55 and U65 need, and the guard that sends other ops to decomposition."""

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import I8, I32
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa.ethos_u.npus import MAX_AXIS
from fxdsl.targets.tosa.ethos_u.u55.arithmetic import ARITHMETIC
from fxdsl.targets.tosa.ethos_u.u55.booleans import BOOLEANS
from fxdsl.targets.tosa.ethos_u.u55.constraints import (
    has_argmax,
    has_filter,
    has_upsampling,
)
from fxdsl.targets.tosa.ethos_u.u55.indexing import INDEXING
from fxdsl.targets.tosa.ethos_u.u55.resizing import RESIZING, whole_factors
from fxdsl.targets.tosa.ethos_u.u55.sizes import SIZES
from fxdsl.targets.tosa.ethos_u.u55.tables import TABLES

EMULATION = RuleSet.of(
    "emulate-for-u55",
    *(ARITHMETIC, BOOLEANS, TABLES, INDEXING, SIZES, RESIZING),
    doc="Builds what the Ethos-U55 and U65 lack of TOSA from what they have.",
)


def require_form(op: TensorOp) -> None:
    """Refuses the `nn` ops whose lowering would break a constraint, to have them decomposed."""
    x = op.inputs[0]
    if op.kind is nn.conv_transpose:
        kernel = op.inputs[1].shape[1:-1]
        is_plain = has_upsampling(op.attrs["strides"], x.shape[1:-1], kernel)
        require(is_plain and x.type.storage == I8, "its strides are not 1 or 2, or it has 16 bits")
        require(x.rank == 4 and has_filter(kernel) and max(x.shape) <= MAX_AXIS, "it is too large")
    elif op.kind is nn.resize:
        require(whole_factors(op), "it does not enlarge an image by whole factors")
    elif op.kind is nn.reverse:
        is_spatial = op.output.rank - op.attrs["axis"] in (2, 3)
        require(is_spatial and op.output.type.storage != I32, "it is not along rows or columns")
    elif op.kind is nn.gather:
        require(not op.inputs[1].constant, "the NPU has no indexing")
    elif op.kind is nn.argmax and not x.quant:
        require(has_argmax(x.shape, op.attrs["axis"], x.dtype), "it is not over a short int8 row")
    elif op.kind in (nn.shift_left, nn.shift_right):
        require(x.dtype == I32, "the NPU shifts only int32")
