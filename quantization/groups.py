"""Groups of values that share one quantization, and what calibration finds out about them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.disjoint_set import DisjointSet

from fxdsl.dialects import nn
from fxdsl.dialects.constants import LARGE, compact
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import functions
from fxdsl.dialects.ir import TensorOp, Value, location_of
from fxdsl.dialects.types import F32, Array, Quantization
from fxdsl.quantization.formats import NARROW, WIDE, IntegerFormats, Scheme, covering
from fxdsl.quantization.needs import MASK_DEPTH, MASKED, Need, find_masked, find_needs
from fxdsl.quantization.precision import Precision
from fxdsl.quantization.ranges import (
    RangeObserver,
    best_range,
    has_outliers,
    with_headroom,
)
from fxdsl.quantization.roles import NORMS, ORDERING, PRODUCTS, WEIGHTED, floats, picks

ENDLESS = 1e9
"""A number of this size stands for infinity, as before a maximum. It saturates."""

_LONGEST_ANGLE = 8.0

_CARRIERS = frozenset({nn.read_state, nn.write_state, nn.cond, nn.while_loop})
_PERIODIC = frozenset({nn.sin, nn.cos})
_SUMS = NORMS | {nn.add, nn.sub}


@dataclass(eq=False)
class Group:
    """Values that hold the same numbers, moved about."""

    readers: list[TensorOp] = field(default_factory=list)
    """The integer ops that compute with these values."""
    bits: int = 0
    """0 if the values stay float."""
    is_interface: bool = False
    has_table: bool = False
    is_score: bool = False
    counts: bool = False
    """The values come from integers, such as positions."""
    stays_wide: bool = False
    """Even a layer reads them in 16 bits."""
    saturates: bool = False
    observer: RangeObserver | None = None
    low: float = 0.0
    high: float = 0.0
    """What the range must cover, whatever calibration sees."""

    def cover(self, low: float, high: float) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)

    def quantization(self, bits: int, formats: IntegerFormats) -> Quantization:
        storage = formats.storage(bits)
        low = high = 0.0
        if self.observer is not None:
            histogram = self.observer.histogram()
            low, high = histogram.low, histogram.high
            if bits == NARROW and not self.is_score and not self.has_table:
                low, high = best_range(histogram)
            elif bits == WIDE and self.low == self.high == 0:  # masks and tables have known ends
                low, high = with_headroom(histogram)
        return covering(storage, min(low, self.low), max(high, self.high))


class Plan:
    """Every op's scheme and every float value's group. `watch` takes in calibration runs."""

    def __init__(
        self, module: ModuleOp, precision: Precision, new_observer: Callable[[], RangeObserver]
    ) -> None:
        self.formats, self.default = precision.formats, precision.default
        self.new_observer = new_observer
        self.functions = {function.name: function for function in functions(module)}
        self.schemes: dict[TensorOp, Scheme | None] = {}
        self.needs: dict[Value, Need] = {}
        self.masked: dict[Value, float] = {}
        for function in self.functions.values():
            self.needs |= find_needs(function)
            self.masked |= find_masked(function, self.needs)
            for op in function.ops:
                if not op.kind.is_constant:
                    self.schemes[op] = self.default if op.kind in _CARRIERS else precision.of(op)
        self.groups = self._find_groups()
        self._describe_groups()
        computing = [op for op, scheme in self.schemes.items() if scheme and floats(op.outputs)]
        self.unseen = {op.output: None for op in computing if not picks(op)}

    def _find_groups(self) -> dict[Value, Group]:
        values = [v for function in self.functions.values() for v in floats(function.inputs)]
        values += [value for op in self.schemes for value in floats(op.outputs)]
        sets = DisjointSet(values)
        for tied in self._ties():
            varying = [value for value in tied if value.is_float and not value.constant]
            for value in varying[1:]:
                sets.union(varying[0], value)
        by_root: dict[Value, Group] = {}
        return {value: by_root.setdefault(sets.find(value), Group()) for value in values}

    def _ties(self) -> Iterator[Sequence[Value]]:
        """Values that must, or had better, have one type."""
        buffers: dict[str, list[Value]] = {}
        for op, scheme in self.schemes.items():
            if op.kind in (nn.read_state, nn.write_state):
                buffers.setdefault(op.attrs["name"], []).extend((*op.inputs, *op.outputs))
            elif op.kind is nn.cond:
                bodies = [self.functions[op.attrs[name]] for name in ("if_true", "if_false")]
                yield from zip(tuple(op.inputs)[1:], *(body.inputs for body in bodies))
                yield from zip(op.outputs, *(body.outputs for body in bodies))
            elif op.kind is nn.while_loop:
                test, body = (self.functions[op.attrs[name]] for name in ("test", "body"))
                yield from zip(op.inputs, op.outputs, test.inputs, body.inputs, body.outputs)
            elif scheme is not None and (picks(op) or self._is_absorbed(op)):
                yield (*op.inputs, op.output)
        yield from buffers.values()

    def _is_absorbed(self, op: TensorOp) -> bool:
        """Whether `op` is a clamp that its operand's saturation can stand in for."""
        if op.kind is not nn.clamp or not op.output.is_float:
            return False
        need = self.needs[op.inputs[0]]
        return need.low >= op.attrs["min"] and need.high <= op.attrs["max"]

    def _describe_groups(self) -> None:
        in_float: set[Group] = set()
        for op, scheme in self.schemes.items():
            read = [self.groups[v] for v in op.inputs if v in self.groups]
            written = [self.groups[v] for v in op.outputs if v in self.groups]
            if op.kind is nn.cast and written and not op.inputs[0].is_float:
                written[0].counts = True
            if scheme is None:
                in_float.update(read, written)
            elif picks(op):
                for constant in (v for v in floats(op.inputs) if v.constant):
                    self._cover_constant(written[0], constant, self.needs.get(op.output, Need()))
            elif op.kind not in _CARRIERS:
                for group in read:
                    group.readers.append(op)
                for group in read + written:
                    group.bits = max(group.bits, scheme.activation_bits)
        for value, group in self.groups.items():
            need = self.needs.get(value, Need())
            group.is_score |= need.softmax_axis is not None or value in self.masked
            group.is_score |= need.is_score and value.kind is None
            if value in self.masked and need.softmax_axis is None:
                group.cover(-MASK_DEPTH, self.masked[value])
            if group.bits == 0 and group not in in_float:
                group.bits = self.default.activation_bits
        for function in self.functions.values():
            for value in () if function.is_private else (*function.inputs, *function.outputs):
                if value in self.groups:
                    self.groups[value].is_interface = True

    def _cover_constant(self, group: Group, constant: Value, need: Need) -> None:
        array = compact(constant.array).astype(F32, copy=False)
        low, high = float(array.min(initial=0)), float(array.max(initial=0))
        limit = MASKED if need.is_score else ENDLESS
        if not -limit < low <= high < limit:
            array = array[np.abs(array) < limit]
            low, high = float(array.min(initial=0)), float(array.max(initial=0))
            group.saturates = True
        group.cover(max(low, need.low), min(high, need.high))
        group.has_table |= array.size >= LARGE

    def watch(self, value: Value, array: Array) -> None:
        self.unseen.pop(value, None)
        group = self.groups.get(value)
        if group is None or group.bits == 0:
            return
        is_new = not self._repeats_others(value)
        if array.size == 0 or not (is_new or group.saturates):
            return
        array = self.needs.get(value, Need()).relevant(array.astype(F32, copy=False))
        if not -ENDLESS < array.min() <= array.max() < ENDLESS:
            self._check_saturation(value)
            array, group.saturates = array[np.abs(array) < ENDLESS], True
        if is_new and array.size:
            group.observer = group.observer or self.new_observer()
            group.observer.observe(array)

    def _repeats_others(self, value: Value) -> bool:
        """Whether calibration has seen all numbers in `value` elsewhere in its group."""
        if value.kind is None or value.kind in (nn.select, nn.pad):
            return False
        op = value.producer
        if self.schemes[op] is None or self.needs.get(value, Need()).softmax_axis is not None:
            return False
        return picks(op) or self._is_absorbed(op)

    def _check_saturation(self, value: Value) -> None:
        """Refuses infinities and NaN wherever the nearest integer would not do as well."""
        from_float = value.kind is not None and self.schemes[value.producer] is None
        for user in value.users:
            if isinstance(user, TensorOp):
                stays_float = self.schemes[user] is None
                if (from_float and stays_float) or picks(user) or user.kind in ORDERING:
                    continue
            elif from_float:
                continue
            message = (
                f"a tensor that goes into {user.name} holds NaN or numbers beyond {ENDLESS:g}, "
                'which integers cannot hold; keep its modules "float" with precision='
            )
            raise CompileError(message, location_of(value.producer if value.kind else user))

    def finish(self) -> None:
        """Checks that calibration reached everything, and widens what 8 bits cannot hold."""
        for value in self.unseen:
            message = "the calibration data never runs this branch or loop; add inputs that do"
            raise CompileError(message, value.producer.source)
        for group in set(self.groups.values()):
            if group.bits == NARROW and self._needs_more_bits(group):
                group.bits = WIDE

    def _needs_more_bits(self, group: Group) -> bool:
        if group.observer is None:
            return False
        histogram, readers = group.observer.histogram(), {op.kind for op in group.readers}
        if group.is_score and group.is_interface and histogram.low == histogram.high == 0:
            group.cover(-MASK_DEPTH, 1)  # a mask that the data never used: added, or a factor?
            return True
        if group.is_score:  # a mask of two values is exact in 8 bits; one on top of a bias is not
            is_deep = min(histogram.low, group.low) <= -MASK_DEPTH / 2
            return is_deep and np.count_nonzero(histogram.counts) > 2
        if group.is_interface or group.has_table or not readers or readers & (PRODUCTS - WEIGHTED):
            return False
        if self.formats.wide_sums and readers <= _SUMS:
            return True
        # Positions and angles need small steps however large they are, as in rotary embeddings.
        is_absolute = group.counts or readers & _PERIODIC
        is_long = histogram.high - histogram.low > _LONGEST_ANGLE
        group.stays_wide = bool(is_absolute and is_long) or has_outliers(histogram)
        return group.stays_wide
