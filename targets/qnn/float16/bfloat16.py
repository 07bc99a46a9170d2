"""QNN has no bfloat16."""

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.function import Function
from fxdsl.dialects.types import BF16, F32, tensor


def widen_bfloat16(function: Function) -> None:
    """Makes every bfloat16 tensor float32, at the graph's boundary too."""
    narrow = [op for op in function.ops if any(value.dtype == BF16 for value in op.outputs)]
    for op in narrow:
        attrs = dict(op.attrs)
        if op.kind is nn.cast:
            attrs["dtype"] = F32
        elif isinstance(data := attrs.get("value"), Constant) and data.dtype == BF16:
            with Builder(op):
                attrs["value"] = nn.cast(nn.const(data), dtype=F32).constant
        op.attrs = attrs
    for value in (*function.inputs, *(value for op in function.ops for value in op.outputs)):
        if value.dtype == BF16 and not (value.constant and value.constant.dtype == BF16):
            value.set_type(tensor(value.shape, F32, value.quant))
    function.op.update_function_type()
