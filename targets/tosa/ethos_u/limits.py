"""What each NPU lacks. Vela has no fallback, and its own errors name no line of the model."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.function import all_ops, methods
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import BOOL, FLOATS, I8, Quantization
from fxdsl.lowering.decompose.convolutions import CONVOLUTIONS
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import Pass, define_pass
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.npus import Npu

_CPU = "leave them to the CPU with fallback=True (--fallback)"

_ONLY_ON_U85 = {
    **dict.fromkeys((tosa.equal, tosa.greater, tosa.greater_equal), "comparisons"),
    **dict.fromkeys((tosa.gather, tosa.scatter), "indexing by a tensor"),
    **dict.fromkeys((tosa.bitwise_and, tosa.bitwise_or, tosa.bitwise_xor), "bitwise ops"),
    tosa.bitwise_not: "bitwise ops",
    tosa.logical_right_shift: "logical right shifts",
    tosa.intdiv: "integer division",
}


def _needs_other_form(op: TensorOp) -> bool:
    if op.kind is nn.conv_transpose:
        return op.attrs["strides"] not in ((1, 1), (2, 2)) or op.inputs[0].type.storage != I8
    return op.kind is nn.conv and op.output.rank == 5


@define_pass("decompose-for-u55")
def DECOMPOSE_FOR_U55(module: ModuleOp) -> None:
    """Makes 2-D convolutions of the 3-D and transposed ones that Ethos-U55 and U65 lack."""
    apply_rules(module, CONVOLUTIONS, where=_needs_other_form)


def _is_simple_resize(op: TensorOp) -> bool:
    """Whether it has the same power of two on both axes, and samples at pixel centres."""
    scale, offset, _ = (operand.array.tolist() for operand in tuple(op.inputs)[1:])
    is_centred = any((scale, offset) == ([2 * n, 2] * 2, [1 - n] * 2) for n in (2, 4, 8))
    return is_centred and op.attrs["mode"] == "NEAREST"


def _float_reason(op: TensorOp) -> str | None:
    if op.kind in (nn.cond, nn.while_loop):
        return "Ethos-U has no branches or loops"
    floats = [value for value in (*op.inputs, *op.outputs) if value.type.storage in FLOATS]
    # Lowering turns a float constant into integers, as it does with a bias.
    if any(not value.constant for value in floats):
        return "Ethos-U has no floats"
    return None


def _missing_feature(op: TensorOp) -> str | None:
    """What `op` needs that only the Ethos-U85 has."""
    if op.kind in _ONLY_ON_U85:
        return _ONLY_ON_U85[op.kind]
    if any(value.dtype == BOOL for value in (*op.inputs, *op.outputs)):
        return "boolean tensors"
    if op.kind is tosa.matmul and op.inputs[0].type.storage != I8:
        return "16-bit matrix products"
    if op.kind is tosa.resize and not _is_simple_resize(op):
        return "resizing, other than to the nearest pixel by 2, 4 or 8"
    return None


def _check(name: str, npu: Npu, reason_for: Callable[[TensorOp], str | None], advice: str) -> Pass:
    def check(module: ModuleOp) -> None:
        ops = (op for op in all_ops(module) if not op.kind.is_constant)
        refusals = [Refusal(op.signature, why, op.source) for op in ops if (why := reason_for(op))]
        if refusals:
            raise Unsupported(npu.name, refusals, advice)

    return Pass(name, check, f"Refuses the ops that {npu.name} cannot run.")


@define_pass("quantize-unused-inputs")
def QUANTIZE_UNUSED_INPUTS(module: ModuleOp) -> None:
    """Makes int8 of the float inputs that nothing reads, since the runtime takes no floats."""
    for function in methods(module):
        for value in function.inputs:
            if value.type.storage in FLOATS and value.first_use is None:
                value._type = value.type.with_quant(Quantization.of(I8, 1.0))
        function.set_outputs(function.outputs)


def integer_check(npu: Npu) -> Pass:
    """For `nn`, so that the error names the ops as the model has them."""
    advice = f"Quantize the model, as with quantize='int8' and calibration=, or {_CPU}."
    return _check("check-integers", npu, _float_reason, advice)


def operator_check(npu: Npu) -> Pass:
    """For `tosa`."""

    def reason_for(op: TensorOp) -> str | None:
        feature = None if npu.is_u85 else _missing_feature(op)
        return _float_reason(op) or (feature and f"Ethos-{npu.family} has no {feature}")

    advice = f"Change these lines, choose an ethos-u85 target, or {_CPU}."
    return _check("check-operators", npu, reason_for, advice)
