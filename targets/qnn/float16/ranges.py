"""Fitting the values that a model computes on its samples into float16's range."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.function import Function, methods
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.decompose.composites import COMPOSITES
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import Pass, define_pass
from fxdsl.proof.inputs import Sample, Samples
from fxdsl.targets.qnn.float16.format import LARGEST
from fxdsl.targets.qnn.float16.homogeneity import is_scalable
from fxdsl.targets.qnn.float16.magnitudes import spans
from fxdsl.targets.qnn.float16.nonfinite import wrong_finiteness_tests
from fxdsl.targets.qnn.float16.precision import PRECISION, keep_precision
from fxdsl.targets.qnn.float16.rescaling import Span, fits_as_it_is, rescale


def range_passes(samples: Samples, target: str) -> list[Pass]:
    @define_pass("fit-float16-range", PRECISION)
    def fit(module: ModuleOp) -> None:
        """Scales by powers of two each value that is too large or too small on the samples.

        Where the samples show that HTP's approximations cost accuracy, it picks more precise forms.
        """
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
    from fxdsl.targets.qnn.float16.recorder import observe  # which imports torch

    observed = observe(module, function, samples)
    if refusals := wrong_finiteness_tests(function, observed.values):
        return refusals
    found = spans(function, observed.values)
    while opaque := _overflowing_composites(function, found):
        apply_rules(module, COMPOSITES, merge=False, where=opaque.__contains__)
        if opaque.issubset(function.ops):
            break
        observed = observe(module, function, samples)
        found = spans(function, observed.values)
    refusals = [] if fits_as_it_is(found) else rescale(function, found)
    keep_precision(module, function, observed)
    return refusals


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
