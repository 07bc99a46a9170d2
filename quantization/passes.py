"""The passes of quantization."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import Array
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import define_pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.quantization.fusion import FUSION, fuse_quantization
from fxdsl.quantization.groups import Plan
from fxdsl.quantization.precision import Precision
from fxdsl.quantization.ranges import RangeObserver
from fxdsl.quantization.retyping import Retyper
from fxdsl.quantization.weights import Weights

FUSE_QUANTIZATION = define_pass(FUSION.name, FUSION)(fuse_quantization)


def quantize(
    module: ModuleOp,
    precision: Precision,
    calibrate: Callable[[Interpreter], None],
    new_observer: Callable[[], RangeObserver],
) -> None:
    """Quantizes a float module. `calibrate` runs the calibration data on an interpreter."""
    for op in all_ops(module):
        if op.is_quantized:
            message = "the model is quantized already: compile it without quantize="
            raise CompileError(message, op.source)
    precision.prepare(module)
    plan = Plan(module, precision, new_observer)
    weights = Weights((op for op, scheme in plan.schemes.items() if scheme), plan.formats)

    def watch(value: Value, array: Array) -> None:
        plan.watch(value, array)
        weights.watch(value, array)

    calibrate(Interpreter(module, watch))
    plan.finish()
    retyper = Retyper(plan, weights)
    for function in plan.functions.values():
        retyper.retype(function)
    apply_rules(module, RuleSet("merge-conversions"))
