"""Running IR at any stage: `nn` on the interpreter, and a target's ops on the vendor's tool."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import Function, all_ops, function_named
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import F32, Array, DType
from fxdsl.driver.registry import find_target
from fxdsl.lowering.extraction import can_interpret
from fxdsl.lowering.observers import observing
from fxdsl.lowering.passes import run_passes
from fxdsl.proof.judge import MIN_QUANTIZED_SNR, MIN_SNR
from fxdsl.proof.lowered import Inputs, Run
from fxdsl.proof.rounding import numbers, stored_values
from fxdsl.targets.base import Target


def run_module(module: ModuleOp, inputs: Inputs, target: str | Target | None = None) -> Run:
    """Runs the methods that `inputs` names. `module` is left as it is.

    It may be partly lowered, or cut out of a larger one: the target's lowering passes finish it.
    The target is by default the one that is named as the dialect.
    """
    dialects = {op.kind.dialect for op in all_ops(module) if not _is_portable(op)}
    runnable, run, precision = module, Interpreter(module).run, F32
    if dialects:
        device, runnable = find_target(target or min(dialects)), module.clone()
        with observing(alone=True):
            run_passes(runnable, device.lowering_passes())
        run, precision = device.emit(runnable).load().run, device.precision
    count = 2 if any(op.kind.has_effect for op in all_ops(module)) else 1
    calls = {}
    for name, arrays in inputs.items():
        given, function = function_named(module, name), function_named(runnable, name)
        calls[name] = [_call(run, given, function, arrays) for _ in range(count)]
    return Run(calls, _min_snr(module, precision), precision, bool(dialects))


def _is_portable(op: TensorOp) -> bool:
    """A target's constant can be interpreted, but still says which target the module is for."""
    return can_interpret(op) and (op.kind.dialect == "nn" or not op.kind.is_constant)


def _call(
    run: Callable[[Sequence[Array], str], list[Array]],
    given: Function,
    function: Function,
    arrays: Sequence[Array],
) -> list[Array]:
    """`function` is `given` after lowering, which may narrow, quantize or flatten its ports."""
    stored = [stored_values(a.reshape(v.shape), v.type) for a, v in zip(arrays, function.inputs)]
    return [
        (numbers(array, value.type) if wanted.is_float else array).reshape(wanted.shape)
        for array, value, wanted in zip(run(stored, function.name), function.outputs, given.outputs)
    ]


def _min_snr(module: ModuleOp, precision: DType) -> float:
    ops = [op for op in all_ops(module) if not op.kind.is_constant]
    if any(op.is_quantized for op in ops):
        return MIN_QUANTIZED_SNR
    dtypes = {precision, *(value.dtype for op in ops for value in op.outputs)}
    return min(MIN_SNR[dtype] for dtype in dtypes if dtype in MIN_SNR)
