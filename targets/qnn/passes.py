"""The steps of `lower-to-qnn`."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import methods
from fxdsl.dialects.types import I32, U16
from fxdsl.lowering.conversion import lower
from fxdsl.lowering.decompose.narrowing import NARROW_INTEGERS
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import Pass, define_pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.signatures import QUANTIZE_SIGNATURES, carry_inputs
from fxdsl.targets.dim_orders import APPLY_DIM_ORDERS
from fxdsl.targets.qnn.caches import WRITE_CACHES_BY_ROWS
from fxdsl.targets.qnn.float16 import widen_bfloat16
from fxdsl.targets.qnn.signature import fit_runtime, quantize_ports, use_float16_ports
from fxdsl.targets.qnn.soc_limits import require_integers
from fxdsl.targets.qnn.socs import Soc


@define_pass("widen-bfloat16")
def WIDEN_BFLOAT16(module: ModuleOp) -> None:
    """Makes bfloat16 tensors float32, inputs and outputs too, because QNN has no such type."""
    for function in methods(module):
        widen_bfloat16(function)


@define_pass("absorb-storage-casts")
def ABSORB_STORAGE_CASTS(module: ModuleOp) -> None:
    """Gives a quantized type to each integer input or output that is only read or made as one."""
    for function in methods(module):
        quantize_ports(function)


@define_pass("widen-uint16-inputs")
def WIDEN_UINT16_INPUTS(module: ModuleOp) -> None:
    """Makes int32 of a uint16 input that is not quantized, since no op of HTP reads one."""
    for function in methods(module):
        carry_inputs(function, U16, I32)


@define_pass("float16-signatures")
def FLOAT16_SIGNATURES(module: ModuleOp) -> None:
    """Makes methods take and give float16 in place of float32."""
    for function in methods(module):
        use_float16_ports(function)


@define_pass("fit-qnn-runtime")
def FIT_RUNTIME(module: ModuleOp) -> None:
    """Adds the copies that make ExecuTorch's runtime bind each input and output rightly."""
    for function in methods(module):
        fit_runtime(function)


def lowering_steps(
    preparations: RuleSet, rules: RuleSet, target: str, soc: Soc, io: str
) -> Sequence[Pass]:
    @define_pass(preparations.name, preparations)
    def prepare(module: ModuleOp) -> None:
        """Fits constants to float16, and quantized types to the encodings that HTP has."""
        apply_rules(module, preparations, merge=False)

    @define_pass("convert-to-qnn", rules)
    def convert(module: ModuleOp) -> None:
        """Rewrites each `nn` op to `qnn` ops, or lists all that HTP cannot run."""
        lower(module, rules, target)
        if not soc.has_float16:
            require_integers(module, target)

    return [
        APPLY_DIM_ORDERS,
        NARROW_INTEGERS,
        WIDEN_BFLOAT16,
        ABSORB_STORAGE_CASTS,
        WIDEN_UINT16_INPUTS,
        *([FLOAT16_SIGNATURES] if io == "float16" else []),
        WRITE_CACHES_BY_ROWS,
        prepare,
        *([QUANTIZE_SIGNATURES] if io == "quantized" else []),  # to HTP's own encodings
        convert,
        FIT_RUNTIME,
    ]
