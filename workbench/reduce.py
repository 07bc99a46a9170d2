"""`fxdsl reduce`: shrinking a module for as long as it fails for the same cause."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function, function_named, methods
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Array
from fxdsl.lowering.extraction import extract, is_interpretable
from fxdsl.proof.inputs import given_or_seeded, seeded_array
from fxdsl.proof.reduction import Reduction, minimize, used_outside
from fxdsl.workbench.failures import Check, Failure


def reduce(
    module: ModuleOp, fails: Check, inputs: Sequence[Array] | None = None, seed: int = 0
) -> Reduction:
    """The smallest part of `module` found that fails for the same cause. `module` is unchanged."""
    first = function_named(module)
    arrays = given_or_seeded(first, inputs, seed)
    if (failure := fails(module, arrays)) is None:
        raise CompileError("the module does not fail, so there is nothing to reduce")
    for method in methods(module):
        given = arrays if method.op is first.op else given_or_seeded(method, None, seed)
        if found := _reduce_method(module, method, given, fails, failure):
            return found
    return Reduction(module, arrays, failure.text, fails.command)


def _reduce_method(
    module: ModuleOp, method: Function, inputs: Sequence[Array], fails: Check, failure: Failure
) -> Reduction | None:
    arrays, random = _trace(module, method, inputs), np.random.default_rng(0)

    @cache
    def attempt(ops: tuple[TensorOp, ...]) -> Reduction | None:
        part, cut = extract(ops, used_outside(ops), method.name)
        for value in cut:
            if value not in arrays:
                arrays[value] = seeded_array(value, random)
        given = [np.array(arrays[value], order="C") for value in cut]
        found = fails(part, given)
        if found is None or found.cause != failure.cause:
            return None
        return Reduction(part, given, found.text, fails.command)

    ops = tuple(op for op in method.ops if not op.kind.is_constant)
    return attempt(ops) and attempt(minimize(ops, attempt))


def _trace(module: ModuleOp, method: Function, inputs: Sequence[Array]) -> dict[Value, Array]:
    """The array of each value, as far as the interpreter gets."""
    arrays = dict(zip(method.inputs, inputs))

    def keep(value: Value, array: Array) -> None:
        if value.constant is None:
            arrays[value] = array

    try:
        if is_interpretable(module):
            Interpreter(module, keep).run(inputs, method.name)
    except CompileError:
        pass  # this may be the very failure; the values after it are seeded
    return arrays
