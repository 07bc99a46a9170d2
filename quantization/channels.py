"""Which channels of a module can be scaled for free, by changing only constants.

Each output channel of a layer, and each channel of a norm's scale, gets a variable. A tensor's
label says which variable scales each of its elements. Labels flow through the ops that commute
with positive factors, until layers divide the factors out again. Any other op fixes them at one.
"""

from collections.abc import Hashable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.evaluation import evaluate
from fxdsl.dialects.function import all_ops, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import I32, Array, Shape, tensor
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.rules import RuleSet
from fxdsl.quantization.roles import NORMS, WEIGHTED

FIXED = 0
"""The variable whose factor is one."""

_REARRANGING = frozenset({nn.reshape, nn.transpose, nn.slice, nn.reverse, nn.broadcast, nn.concat})
_REDUCING = frozenset({nn.sum, nn.mean, nn.amax, nn.amin})
_POOLING = frozenset({nn.max_pool, nn.avg_pool, nn.resize})
_HOMOGENEOUS = frozenset({nn.leaky_relu, nn.neg, nn.abs, nn.identity})
_ADDITIVE = frozenset({nn.add, nn.sub, nn.maximum, nn.minimum})


def _compressed(label: Array) -> Array:
    for axis, size in enumerate(label.shape):
        if size > 1 and (label == (first := label.take([0], axis))).all():
            label = first
    return label


def _has_constant_parameters(op: TensorOp) -> bool:
    return len(op.inputs) > 1 and all(value.constant for value in tuple(op.inputs)[1:])


class Channels:
    """The labels of a float module. Each has its tensor's rank, and broadcasts against it."""

    def __init__(self, module: ModuleOp) -> None:
        self.module, self.count = module, FIXED + 1
        self.labels: dict[Value, Array] = {}
        self.sources: dict[TensorOp, Array] = {}
        """The variables of the output channels of layers and norms."""
        self.sinks: dict[TensorOp, Array] = {}
        """The variables of the input channels of layers."""
        self._terms: list[tuple[TensorOp, int]] = []
        self._shared: dict[Hashable, Array] = {}
        self._equal: list[Array] = [np.zeros((2, 1), I32)]
        for op in all_ops(module):
            if op.inputs:
                self._visit(op)
        for function in functions(module):
            self._fix(*function.outputs)
        self._merge_equal_variables()

    def _label(self, value: Value) -> Array:
        return self.labels.get(value, np.full((1,) * value.rank, FIXED, I32))

    def _equate(self, a: Array, b: Array) -> None:
        self._equal.append(np.stack(np.broadcast_arrays(a, b)).reshape(2, -1))

    def _fix(self, *values: Value) -> None:
        for value in values:
            if value in self.labels:
                self._equate(self.labels[value], np.array(FIXED, I32))

    def _along(self, value: Value, mixed: Shape | range) -> Array:
        """The label of `value`, made the same along the axes that an op mixes."""
        label = self._label(value)
        first = label[tuple(slice(1 if axis in mixed else None) for axis in range(value.rank))]
        if first.shape != label.shape:
            self._equate(label, first)
        return first

    def _visit(self, op: TensorOp) -> None:
        label = None
        is_plain = all(value.size for value in (*op.inputs, *op.outputs)) and not op.is_quantized
        if is_plain and op.kind in WEIGHTED and _has_constant_parameters(op):
            inputs = self._along(op.inputs[0], range(op.inputs[0].rank - 1)).ravel()
            self.sinks[op] = np.broadcast_to(inputs, op.inputs[0].shape[-1:])
            key = "reads", op.inputs[1].constant, op.attrs.get("groups", 1)
            self._equate(self._shared.setdefault(key, self.sinks[op]), inputs)
            label = self._new_source(op)
        elif is_plain and op.kind in NORMS and _has_constant_parameters(op) and _is_last(op):
            self._fix(op.inputs[0])
            label = self._new_source(op)
        elif is_plain and op.outputs and not self.labels.keys().isdisjoint(op.inputs):
            label = self._propagate(op)
        if label is None:
            self._fix(*op.inputs)
        else:
            self.labels[op.output] = label.reshape(padded_to(label.shape, op.output.rank))

    def _new_source(self, op: TensorOp) -> Array:
        """Ops with one weight get the same variables, so that it is still stored once."""
        key, size = ("writes", op.inputs[1].constant), op.output.shape[-1]
        if key not in self._shared:
            self._shared[key] = np.arange(self.count, self.count + size, dtype=I32)
            self.count += size
        self.sources[op] = self._shared[key]
        return self.sources[op]

    def _propagate(self, op: TensorOp) -> Array | None:
        kind, attrs, x = op.kind, op.attrs, op.inputs[0]
        if kind in _REARRANGING:
            labels = [np.broadcast_to(self._label(v), v.shape) for v in op.inputs]
            types = [tensor(value.shape, I32) for value in op.inputs]
            return _compressed(evaluate(kind, labels, types, tensor(op.output.shape, I32), attrs))
        if kind in _HOMOGENEOUS or (kind is nn.clamp and {*attrs.values()} <= {0, np.inf, -np.inf}):
            return self._label(x)
        if kind in _REDUCING:
            return self._along(x, attrs["axes"])
        if kind in _POOLING:
            return self._along(x, range(1, x.rank - 1))
        if kind is nn.pad and attrs["value"] == 0:
            pads = enumerate(zip(attrs["before"], attrs["after"]))
            return self._along(x, tuple(axis for axis, amounts in pads if any(amounts)))
        if kind in _ADDITIVE:
            return self._sum(op)
        if kind in (nn.mul, nn.div):
            factors = tuple(op.inputs)[: 2 if kind is nn.mul else 1]
            carrier = max(factors, key=lambda value: (value.size, value in self.labels))
            other = op.inputs[carrier is x]
            self._fix(other)
            return self._label(carrier)
        if kind in (nn.attention, nn.matmul):
            return self._weighted_sum(op)
        return None

    def _sum(self, op: TensorOp) -> Array | None:
        a, b = op.inputs
        for index, (term, other) in enumerate(((a, b), (b, a))):
            label = self._label(other)
            stays_small = np.prod(np.broadcast_shapes(term.shape, label.shape)) == term.size
            if term.constant and term.scalar is None and stays_small:
                self._terms.append((op, index))
                return label
        self._equate(self._label(a), self._label(b))
        return self._label(a)

    def _weighted_sum(self, op: TensorOp) -> Array | None:
        """Attention and matmul mix the rows of their last factor, and keep its columns apart."""
        index = 2 if op.kind is nn.attention else 1
        rows = op.inputs[index]
        self._fix(*(value for place, value in enumerate(op.inputs) if place != index))
        label = self._along(rows, (rows.rank - 2,))
        if op.kind is nn.attention and label.shape[-3] > 1:
            label = label.repeat(op.output.shape[-3] // rows.shape[-3], -3)
        return label

    def _merge_equal_variables(self) -> None:
        first, second = np.concatenate(self._equal, 1)
        graph = coo_array((np.ones(len(first), bool), (first, second)), (self.count,) * 2)
        self.count, merged = connected_components(graph, directed=False)
        assert merged[FIXED] == FIXED
        for table in (self.sources, self.sinks):
            table.update({op: merged[variables] for op, variables in table.items()})
        labels = ((value, merged[label]) for value, label in self.labels.items())
        self.labels = {value: label for value, label in labels if label.any()}

    def apply(self, factors: Array) -> None:
        """Multiplies each variable's channels by its factor. The outputs stay as they are."""
        for op, variables in self.sources.items():
            x, weight, *bias = op.inputs
            with Builder(op):
                if op in self.sinks and self.sinks[op].any():
                    weight = weight * _per_input(op, 1 / factors[self.sinks[op]])
                if variables.any():
                    weight = weight * factors[variables].reshape(-1, *[1] * (weight.rank - 1))
                    bias = [value * factors[variables] for value in bias]
            op.operands = [x, weight, *bias]
        for op, index in self._terms:
            if op.output in self.labels:
                with Builder(op):
                    op.operands[index] = op.inputs[index] * factors[self.labels[op.output]]
        apply_rules(self.module, RuleSet("remove-unscaled-weights"), merge=False)


def _is_last(norm: TensorOp) -> bool:
    last = (norm.output.rank - 1,)
    return norm.attrs.get("axes", last) == last


def _per_input(layer: TensorOp, amounts: Array) -> Array:
    """One amount per input channel, in a shape that broadcasts against the layer's weight."""
    weight, groups = layer.inputs[1], layer.attrs.get("groups", 1)
    by_group = amounts.reshape(groups, *[1] * (weight.rank - 2), -1)
    return by_group.repeat(weight.shape[0] // groups, 0) if groups > 1 else by_group
