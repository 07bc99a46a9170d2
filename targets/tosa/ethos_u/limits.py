"""What each NPU lacks. Vela has no fallback, and its own errors name no line of the model."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import Location, Refusal, Unsupported
from fxdsl.dialects.function import Function, all_ops, methods
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import BOOL, FLOATS, I8, I32, Quantization
from fxdsl.lowering.passes import Pass, define_pass
from fxdsl.lowering.rules import require
from fxdsl.lowering.simplify.fusion import is_fixed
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


def has_form(npu: Npu, op: TensorOp) -> bool:
    """Guards the NPU's rules, so that a form which it lacks is decomposed."""
    if op.kind in (nn.linear, nn.conv, nn.conv_transpose):
        x, *parameters = op.inputs
        has_volumes = npu.is_u85 and x.type.storage == I8
        is_flat = x.rank < 5 or op.kind is nn.linear
        require(is_flat or has_volumes, "only the U85 has it in 3-D, and only in 8 bits")
        may_vary = npu.is_u85 and op.kind is not nn.conv_transpose
        require(may_vary or all(map(is_fixed, parameters)), "its weight or bias varies")
    if npu.is_u85:
        return True
    if op.kind is nn.conv_transpose:
        is_plain = op.attrs["strides"] in ((1, 1), (2, 2)) and op.inputs[0].type.storage == I8
        require(is_plain, "its strides are not 1 or 2, or it has 16 bits")
    elif op.kind is nn.resize:
        factors = {new / old for old, new in zip(op.inputs[0].shape[1:], op.attrs["space"])}
        is_simple = op.attrs["mode"] == "nearest" and factors in ({2}, {4}, {8})
        require(is_simple and op.output.shape[0] == 1, "it is not of one image by 2, 4 or 8")
    elif op.kind is nn.reverse:
        is_spatial = op.output.rank - op.attrs["axis"] in (2, 3)
        require(is_spatial and op.output.type.storage != I32, "it is not along rows or columns")
    elif op.kind is nn.gather:
        require(not op.inputs[1].constant, f"Ethos-{npu.family} has no indexing")
    return True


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
    if op.kind is tosa.logical_left_shift and op.output.dtype != I32:
        return "shifts of narrow integers"
    if op.kind is tosa.argmax:
        shape = op.inputs[0].shape
        if op.attrs["axis"] != len(shape) - 1 or shape[-1] > 127:
            return "argmax, other than over a last axis of up to 127"
    return None


def _has_effect(function: Function) -> bool:
    return any(op.kind.has_effect for op in function.ops)


def _check(name: str, npu: Npu, reason_for: Callable[[TensorOp], str | None], advice: str) -> Pass:
    def check(module: ModuleOp) -> None:
        ops = (op for op in all_ops(module) if not op.kind.is_constant)
        refusals = [Refusal(op.signature, why, op.source) for op in ops if (why := reason_for(op))]
        for function in methods(module):
            if not any(value.size for value in function.outputs) and not _has_effect(function):
                refusals.append(Refusal(f"@{function.name}", "it gives no numbers", Location()))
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
