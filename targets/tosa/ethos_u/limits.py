"""What each NPU lacks. Vela has no fallback, and its own errors name no line of the model."""

from dataclasses import replace
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.errors import Location, Refusal, Unsupported
from fxdsl.dialects.function import Function, all_ops, methods
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import BOOL, FLOATS, I8, I32, U16, Quantization
from fxdsl.lowering.disabling import disabled_names
from fxdsl.lowering.passes import Pass, define_pass
from fxdsl.lowering.rules import require
from fxdsl.lowering.signatures import carry_inputs, retype_input
from fxdsl.lowering.simplify.fusion import is_fixed
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.npus import Npu
from fxdsl.targets.tosa.ethos_u.u55.constraints import missing_feature
from fxdsl.targets.tosa.ethos_u.u55.rules import require_form
from fxdsl.targets.tosa.ethos_u.u55.tables import table_by_bytes
from fxdsl.targets.tosa.integer.values import quantization_of


def has_form(npu: Npu, op: TensorOp) -> bool:
    """Guards the NPU's rules, so that a form which it lacks is decomposed."""
    if op.kind in (nn.linear, nn.conv, nn.conv_transpose):
        x, *parameters = op.inputs
        has_volumes = npu.is_u85 and x.type.storage == I8
        is_flat = x.rank < 5 or op.kind is nn.linear
        require(is_flat or has_volumes, "only the U85 has it in 3-D, and only in 8 bits")
        may_vary = npu.is_u85 and is_flat and op.kind is not nn.conv_transpose
        require(may_vary or all(map(is_fixed, parameters)), "its weight or bias varies")
    require(op.kind not in (nn.cond, nn.while_loop), "Ethos-U has no branches or loops")
    if op.inputs and not npu.is_u85:
        require_form(op)
    return True


def _float_reason(op: TensorOp) -> str | None:
    if op.kind in (nn.cond, nn.while_loop):
        return "Ethos-U has no branches or loops"
    floats = [value for value in (*op.inputs, *op.outputs) if value.type.storage in FLOATS]
    # Lowering turns a float constant into integers, as it does with a bias.
    if any(not value.constant for value in floats):
        return "Ethos-U has no floats"
    return None


def _has_effect(function: Function) -> bool:
    return any(op.kind.has_effect for op in function.ops)


def integer_check(npu: Npu) -> Pass:
    @define_pass("check-integers")
    def check_integers(module: ModuleOp) -> None:
        """Refuses the ops that are left in float, while they are still the model's own."""
        ops = (op for op in all_ops(module) if not op.kind.is_constant)
        refusals = [Refusal(op.signature, r, op.source) for op in ops if (r := _float_reason(op))]
        for function in methods(module):
            if not any(value.size for value in function.outputs) and not _has_effect(function):
                refusals.append(Refusal(f"@{function.name}", "it gives no numbers", Location()))
        if refusals:
            advice = "Quantize the model, as with quantize='int8' and calibration=."
            raise Unsupported(npu.name, refusals, advice)

    return check_integers


def checked(lowering: Pass, npu: Npu) -> Pass:
    """`lowering`, followed by a refusal of each `nn` op that became something the NPU lacks."""

    def reason_for(op: TensorOp) -> str | None:
        feature = None if npu.is_u85 else missing_feature(op)
        if feature and op.kind is tosa.table and table_by_bytes.name in disabled_names.get():
            return None
        lack = feature and f"Ethos-{npu.family} has no {feature}, which its lowering needs"
        return _float_reason(op) or lack

    def lower_and_check(module: ModuleOp) -> None:
        by_weight = sorted(
            all_ops(module), key=lambda op: op.kind.dialect == "nn" and _computes(op)
        )
        origins = {id(op.source): op for op in by_weight}
        lowering(module)
        refusals: dict[int, Refusal] = {}
        for op in all_ops(module):
            if not op.kind.is_constant and (reason := reason_for(op)):
                signature = origins.get(id(op.source), op).signature
                refusals.setdefault(id(op.source), Refusal(signature, reason, op.source))
        if refusals:
            advice = "Change these lines, or choose an ethos-u85 target."
            raise Unsupported(npu.name, refusals.values(), advice)

    return replace(lowering, function=lower_and_check, is_sequence=False)


def _computes(op: TensorOp) -> bool:
    return not (op.kind.is_constant or op.kind.is_view)


@define_pass("quantize-unused-inputs")
def QUANTIZE_UNUSED_INPUTS(module: ModuleOp) -> None:
    """Makes int8 of the float inputs that nothing reads, since the runtime takes no floats."""
    for function in methods(module):
        for value in function.inputs:
            if value.type.storage in FLOATS and value.first_use is None:
                stored = value.type.with_quant(Quantization.of(I8, 1.0))
                retype_input(function, value, stored, lambda same: same)


@define_pass("sign-uint16-inputs")
def SIGN_UINT16_INPUTS(module: ModuleOp) -> None:
    """Makes int32 of a uint16 input, or int16 if quantized: `EthosUBackend.cpp` has no uint16."""
    for function in methods(module):
        carry_inputs(function, U16, I32)
        for value in function.inputs:
            if (scheme := value.quant) and scheme.storage == U16:
                carried = value.type.with_quant(quantization_of(value))
                retype_input(function, value, carried, partial(quant.quantize, quant=scheme))


@define_pass("booleans-as-bytes")
def BOOLEANS_AS_BYTES(module: ModuleOp) -> None:
    """Makes int8 of boolean inputs and outputs, which the U55 and U65 lack. The bytes are alike."""
    for function in methods(module):
        carry_inputs(function, BOOL, I8)
        with Builder(function.terminator):
            outputs = [nn.cast(v, dtype=I8) if v.dtype == BOOL else v for v in function.outputs]
        function.set_outputs(outputs)
