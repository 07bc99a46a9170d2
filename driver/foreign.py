"""Compiling IR that is in the `tosa` dialect already, as other tools give it."""

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import all_ops, verify
from fxdsl.lowering.passes import run_passes
from fxdsl.targets.base import Target


def raised_if_needed(module: ModuleOp, target: Target, will_quantize: bool) -> ModuleOp:
    """A TOSA target takes `tosa` ops as they are. Quantization and other targets need `nn`."""
    is_tosa = any(op.kind.dialect == "tosa" for op in all_ops(module))
    if not is_tosa or (target.dialect == "tosa" and not will_quantize):
        return module
    from fxdsl.targets.tosa.upstream.raising import RAISE_TOSA

    verify(module)
    run_passes(raised := module.clone(), [RAISE_TOSA])
    return raised
