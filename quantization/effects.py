"""The noise that the rounding of each tensor and weight causes at the outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from fxdsl.dialects import nn
from fxdsl.dialects.errors import Location
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8
from fxdsl.frontend.kernels import fake_quantize, run_op
from fxdsl.frontend.kernels.streaming import StoredWeight, product
from fxdsl.frontend.tensors import to_torch
from fxdsl.lowering.search import Choices
from fxdsl.proof.inputs import Samples
from fxdsl.quantization.execution import Executor, Probe
from fxdsl.quantization.formats import NARROW, covering
from fxdsl.quantization.groups import Plan
from fxdsl.quantization.needs import MASKED, Need
from fxdsl.quantization.roles import PRODUCTS, WEIGHTED
from fxdsl.quantization.weights import Weights
from fxdsl.quantization.widths import ALL_WIDE, STORED_WIDE, WIDE_WEIGHT, Widths, weight_site

Effects = dict[tuple[str, str], float]
"""Noise-to-signal ratios at the outputs, by the site and option that would widen their source.
That of `ALL_WIDE` is what it removes beyond `STORED_WIDE`."""

Source = tuple[tuple[str, str], Callable[[Tensor], Tensor]]
"""A key of `Effects`, and the function that rounds there."""


@dataclass
class NoiseMeter:
    """Multiplies each rounding error with the gradient at the op that reads it."""

    plan: Plan
    weights: Weights
    floats: Executor
    samples: Samples

    def __post_init__(self) -> None:
        self._quantization = cache(lambda group, bits: group.quantization(bits, self.plan.formats))

    def measure(self, choices: Choices, everything: bool = False) -> Effects:
        """Of the tensors and weights that could have more bits, or else of `everything`."""
        totals, widths = Effects(), Widths(self.plan, choices)

        def add(key: tuple[str, str], errors: Tensor, gradient: Tensor) -> None:
            # Within a channel, errors often share a sign, so they are summed before squaring.
            products = torch.atleast_2d(errors.mul_(gradient).nan_to_num_(0, 0, 0))
            noise = products.flatten(0, -2).sum(0).double().square().sum()
            totals[key] = totals.get(key, 0.0) + float(noise)

        def tap(value: Value, op: TensorOp | None) -> Probe | None:
            find = self._constant_source if value.constant else self._tensor_source
            if (source := find(value, op, widths, everything)) is None:
                return None
            key, rounded = source
            is_score = self.plan.needs.get(value, Need()).is_score

            def probe(x: Tensor, gradient: Tensor) -> None:
                x = x.clamp(-MASKED, MASKED) if is_score else x
                add(key, rounded(x).sub_(x), gradient)

            return probe

        def layer_tap(op: TensorOp, operands: Sequence[Tensor]) -> Probe | None:
            """Probes a weight at its layer's result, since its own gradient is as large as it."""
            if not (op.kind in WEIGHTED and self.plan.schemes[op] and op.inputs[1].constant):
                return None
            if op.inputs[0].constant or not (everything or widths.weight(op) < NARROW):
                return None
            key, errors = weight_site(self.plan, op), self._layer_errors(op, operands, widths)
            return lambda _, gradient: add((key, WIDE_WEIGHT), errors, gradient)

        count = self.floats.backpropagate(self.samples, tap, "ranking the tensors of", layer_tap)
        return {key: total / count for key, total in totals.items()}

    def main_cause(self, choices: Choices) -> tuple[str, Location | None]:
        """What causes the most noise under `choices`, in words, and where it is computed."""
        effects, widths = self.measure(choices, everything=True), Widths(self.plan, choices)
        if not any(effects.values()):
            return "a jump in the model, such as a comparison, that rounding tips", None
        site, option = max(effects, key=effects.__getitem__)
        name = site.removesuffix(".weight") if option == WIDE_WEIGHT else site
        group = next(group for group in self.plan.distinct_groups if group.name == name)
        place = next((op.source for op in (*group.writers, *group.readers)), None)
        if option == WIDE_WEIGHT:
            return f"rounding the weight of '{name}'", place
        low, high = group.seen
        return f"'{name}', whose {widths.stored(group)} bits span {low:.3g} to {high:.3g}", place

    def _tensor_source(
        self, value: Value, op: TensorOp | None, widths: Widths, everything: bool
    ) -> Source | None:
        if op and not self.plan.leaves_group(value, op):
            return None
        group = self.plan.groups[value]
        bits = widths.read(op, op.inputs.index(value)) if op else widths.stored(group)
        if not bits or not (everything or bits == NARROW):
            return None
        is_factor = op is not None and op.kind in PRODUCTS and value in tuple(op.inputs)[:3]
        rounded = partial(fake_quantize, quant=self._quantization(group, bits))
        return (group.name, ALL_WIDE if is_factor else STORED_WIDE), rounded

    def _constant_source(
        self, value: Value, op: TensorOp | None, widths: Widths, everything: bool
    ) -> Source | None:
        if op is None or not self.plan.schemes[op]:
            return None
        if not widths.narrows_constant(op, op.inputs.index(value)):
            return None
        key = self.plan.groups[op.output].name, STORED_WIDE
        return key, lambda x: fake_quantize(x, covering(I8, float(x.min()), float(x.max())))

    def _layer_errors(self, op: TensorOp, operands: Sequence[Tensor], widths: Widths) -> Tensor:
        """What rounding its weight adds to a layer's result."""
        reads = self._quantization(self.plan.groups[op.inputs[0]], widths.read(op, 0))
        stored, scales, _ = self.weights.rounded(op, reads, widths.weight(op))
        x, type_ = operands[0].float(), op.inputs[1].type
        rounded = StoredWeight(to_torch(stored.array), type_.with_quant(scales))
        if op.kind is nn.linear:
            return product(x, rounded) - product(x, StoredWeight(operands[1], type_))
        return run_op(op, [x, rounded.rows(slice(None)) - operands[1]])[0].float()
