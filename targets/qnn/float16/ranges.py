"""Fitting the values that a model computes on its samples into float16's range."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.function import Function, methods
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.decompose.composites import COMPOSITES
from fxdsl.lowering.disabling import disabled_names
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import Pass, define_pass
from fxdsl.proof.inputs import Sample, Samples
from fxdsl.targets.qnn.float16.format import LARGEST
from fxdsl.targets.qnn.float16.homogeneity import is_scalable
from fxdsl.targets.qnn.float16.nonfinite import wrong_finiteness_tests
from fxdsl.targets.qnn.float16.rescaling import Span, fits_as_it_is, rescale

NAME = "fit-float16-range"


def range_passes(samples: Samples, target: str) -> list[Pass]:
    @define_pass(NAME)
    def fit(module: ModuleOp) -> None:
        """Scales by powers of two each value that is too large or too small on the samples."""
        if NAME in disabled_names.get():
            return
        refusals = [
            refusal
            for function in methods(module)
            if any(map(_computes_in_float, function.ops))
            for refusal in _fit(module, function, samples.get(function.name, ()))
        ]
        if refusals:
            advice = "Keep these values finite and below 65504; torch.isfinite works on inputs."
            raise Unsupported(target, refusals, advice)

    return [fit]


def _computes_in_float(op: TensorOp) -> bool:
    if op.is_quantized or op.kind.moves_data or not op.inputs:
        return False
    return any(value.is_float for value in (*op.inputs, *op.outputs))


def _fit(module: ModuleOp, function: Function, samples: Sequence[Sample]) -> list[Refusal]:
    from fxdsl.targets.qnn.float16.magnitudes import observe, spans  # which imports torch

    seen = observe(module, function, samples)
    if refusals := wrong_finiteness_tests(function, seen):
        return refusals
    found = spans(function, seen)
    while not fits_as_it_is(found) and (opaque := _overflowing_composites(function, found)):
        apply_rules(module, COMPOSITES, merge=False, where=opaque.__contains__)
        if opaque.issubset(function.ops):
            break
        found = spans(function, observe(module, function, samples))
    return [] if fits_as_it_is(found) else rescale(function, found)


def _overflowing_composites(function: Function, spans: Mapping[Value, Span]) -> set[TensorOp]:
    """Those that need true values, such as a softmax or a GELU. Their parts may not."""
    return {
        op
        for op in function.ops
        if op.kind in COMPOSITES.by_kind and not op.is_quantized
        for value in op.inputs
        if value.constant is None and value in spans and spans[value].peak > LARGEST
        if not is_scalable(op, value)
    }
