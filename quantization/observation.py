"""Measuring a planned module on the calibration data: extremes first, then 8-bit ranges."""

import math
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value, location_of
from fxdsl.proof.inputs import Sample
from fxdsl.quantization.caches import cache_length, cache_writes, counters_behind
from fxdsl.quantization.datasets import Dataset
from fxdsl.quantization.execution import Executor, Probe, Watcher
from fxdsl.quantization.formats import NARROW, WIDE
from fxdsl.quantization.groups import ENDLESS, Group, Plan, Range, joins
from fxdsl.quantization.needs import MASKED, Need
from fxdsl.quantization.ranges import BIN_SHIFT, BINS, Histogram
from fxdsl.quantization.roles import ORDERING, floats, picks
from fxdsl.quantization.weights import Weights

_RANGE_SAMPLES, _HEADROOM_SAMPLES = 32, 2
_LEAST_WEIGHT = 0.05
"""Each value counts with this share of the mean weight too. A gradient is local, and says little
about saturating a value by much."""
_NEGLIGIBLE = 1e-6
"""A noise-to-signal ratio at the outputs for which no headroom is given up."""
_TIGHT_HEADROOM = 1.125
_FEWEST_TO_GROW = 6
"""With fewer samples, as in a quick trial on the example input, no range goes beyond them."""
_BOUNDED = frozenset({nn.sigmoid, nn.hardsigmoid, nn.tanh, nn.softmax, nn.clamp, nn.sin, nn.cos})


class _Extremes:
    """The least and the largest number in each value, of those that its users can tell apart."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.found: dict[Value, Range] = {}
        self.graded: set[Value] = set()
        self.endless: set[Value] = set()
        computing = [op for op, scheme in plan.schemes.items() if scheme and floats(op.outputs)]
        self.unseen = {op.outputs[0]: None for op in computing if not picks(op)}

    def watch(self, value: Value, x: Tensor) -> None:
        self.unseen.pop(value, None)
        group, need = self.plan.groups.get(value), self.plan.needs.get(value, Need())
        if group is None or not value.size or self._repeats_operand(value, need):
            return
        if need.softmax_axis is not None:
            x = torch.from_numpy(need.relevant(x.float().numpy()))
        low, high = map(float, x.aminmax())
        limit = MASKED if need.is_score else ENDLESS
        if not -limit < max(low, need.low) <= min(high, need.high) < limit:
            array = need.relevant(x.float().numpy())
            if not (is_finite := np.abs(array) < ENDLESS).all():
                if group.bits:
                    self._check_saturation(value)
                self.endless.add(value)
            if not is_finite.any():
                return
            x = torch.from_numpy(np.atleast_1d(array[is_finite]))
            low, high = map(float, x.aminmax())
        if group.is_score and value not in self.graded and ((x > low) & (x < high)).any():
            self.graded.add(value)
        low, high = (min(max(end, need.low), need.high) for end in (low, high))
        before = self.found.get(value, (low, high))
        self.found[value] = min(low, before[0]), max(high, before[1])

    def _repeats_operand(self, value: Value, need: Need) -> bool:
        if value.kind in (None, nn.pad) or need.softmax_axis is not None:
            return False
        op = value.producer
        if not self.plan.passes_on(op) or joins(op):
            return False
        return not op.inputs[0].constant and op.inputs[0] not in self.endless

    def _check_saturation(self, value: Value) -> None:
        """Refuses infinities and NaN wherever the nearest integer would not do as well."""
        from_float = value.kind is not None and self.plan.schemes[value.producer] is None
        for user in value.users:
            if isinstance(user, TensorOp):
                stays_float = self.plan.schemes[user] is None
                if (from_float and stays_float) or picks(user) or user.kind in ORDERING:
                    continue
            elif from_float:
                continue
            message = (
                f"a tensor that goes into {user.name} holds NaN or numbers beyond {ENDLESS:g}, "
                'which integers cannot hold; keep its modules "float" with precision='
            )
            raise CompileError(message, location_of(value.producer if value.kind else user))


def observe_extremes(plan: Plan, weights: Weights, executor: Executor, data: Dataset) -> None:
    """Runs every sample, gives the plan its groups, and shows the weights their inputs."""
    extremes, is_fitted = _Extremes(plan), True

    def watch(value: Value, x: Tensor) -> None:
        extremes.watch(value, x)
        if is_fitted and value in weights.readers:
            weights.watch(value, x.float().numpy())

    for method, number, sample in executor.calls(data.everything, "calibrating"):
        is_fitted = data.is_fitted(method, number - 1)
        executor.forward(method, sample, watch, number)
    for method, inputs in data.everything.items():
        _repeat_at_the_caches_end(executor, plan.functions[method], inputs[-1], extremes.watch)
    for value in extremes.unseen:
        message = "the calibration data never runs this branch or loop; add inputs that do"
        raise CompileError(message, value.producer.source)
    plan.form_groups(extremes.found, extremes.graded)


def _repeat_at_the_caches_end(
    executor: Executor, function: Function, sample: Sample, watch: Watcher
) -> None:
    """Runs `sample` at the last position too, since some values grow with it, as ALiBi's do."""
    if not (writes := cache_writes(function)):
        return
    longest = max(writes, key=cache_length)
    position, shift = longest.inputs[1], 0
    counters = counters_behind(position)

    def find_shift(value: Value, x: Tensor) -> None:
        nonlocal shift
        if value is position:
            shift = cache_length(longest) - 1 - int(x.max())

    def later(value: Value, x: Tensor) -> Tensor | None:
        return x + shift if value in counters else watch(value, x)

    with suppress(CompileError):  # the model may end earlier than its cache
        executor.forward(function.name, sample, find_shift)
        executor.forward(function.name, sample, later)


def choose_ranges(plan: Plan, executor: Executor, data: Dataset) -> None:
    """Saturates each 8-bit tensor where that lowers the noise at the outputs.

    A 16-bit tensor gives up its headroom if its rounding is heard there.
    """
    groups = [group for group in plan.distinct_groups if group.bits and not group.is_score]
    histograms = {group: Histogram(*group.seen) for group in groups}
    has_narrow = any(s and s.activation_bits == NARROW for s in plan.schemes.values())

    def tap(value: Value, reader: TensorOp | None) -> Probe | None:
        group = plan.groups.get(value)
        if group not in histograms or (reader and not plan.leaves_group(value, reader)):
            return None
        return lambda x, gradient: _add(histograms[group], group, x, gradient)

    samples = data.at_most(_RANGE_SAMPLES if has_narrow else _HEADROOM_SAMPLES)
    count = executor.backpropagate(samples, tap, "choosing ranges for")
    for group, histogram in histograms.items():
        if not (group.is_exact or group.table_size):
            may_grow = _open_ends(plan, group) if count >= _FEWEST_TO_GROW else (False, False)
            group.clipped = histogram.best_range(not group.is_output, may_grow)
        scale = float(group.quantization(WIDE, plan.formats).scale)
        if histogram.weight / count * scale**2 / 12 > _NEGLIGIBLE:
            group.headroom = _TIGHT_HEADROOM


def _open_ends(plan: Plan, group: Group) -> tuple[bool, bool]:
    """Whether other inputs could take the values below and above those seen, to any effect."""
    if any(op.kind in _BOUNDED for op in group.writers):
        return False, False
    need = plan.needs.get(group.values[0], Need())
    return group.seen[0] > need.low, group.seen[1] < need.high


def _add(histogram: Histogram, group: Group, x: Tensor, gradient: Tensor) -> None:
    bins = x.clamp(*group.seen).reshape(-1).view(torch.int32)
    bins.bitwise_right_shift_(BIN_SHIFT).bitwise_and_(BINS - 1)
    gradient = gradient.reshape(-1)
    weights = gradient.square()
    if math.isfinite(mean := float(weights.mean())):
        sums = (bins.bincount(w, BINS) for w in (weights.add_(_LEAST_WEIGHT * mean), gradient))
        weights, gradient = sums
        histogram.add(weights.numpy(), gradient.numpy(), x.numel())
