"""Groups of values that share one quantization, and what each group must be able to hold."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.disjoint_set import DisjointSet

from fxdsl.dialects import nn
from fxdsl.dialects.constants import LARGE, compact
from fxdsl.dialects.function import functions
from fxdsl.dialects.ir import OpKind, TensorOp, Value
from fxdsl.dialects.types import F32, Quantization, finite_range
from fxdsl.quantization import constants
from fxdsl.quantization.caches import cache_length, cache_writes
from fxdsl.quantization.formats import NARROW, WIDE, IntegerFormats, Scheme, covering, dyadic
from fxdsl.quantization.formulas import is_steep, unrounded_regions
from fxdsl.quantization.indices import coordinates, whole_numbers
from fxdsl.quantization.inputs import find_normalizations
from fxdsl.quantization.needs import MASK_DEPTH, MASKED, Need, find_masked, find_needs
from fxdsl.quantization.precision import Precision
from fxdsl.quantization.roles import PRODUCTS, WEIGHTED, floats, picks

ENDLESS = 1e9
"""A number of this size stands for infinity, as before a maximum. It saturates."""

Range = tuple[float, float]

_LONGEST_ANGLE = 8.0
_LONGEST_NARROW_SOFTMAX = 64
_UNLIKE = 2.5
"""A tensor keeps a scale of its own where sharing one would make it this many times coarser."""

CARRIERS = frozenset({nn.read_state, nn.write_state, nn.cond, nn.while_loop})
_PERIODIC = frozenset({nn.sin, nn.cos})


@dataclass(eq=False)
class Group:
    """Values that hold the same numbers, moved about."""

    values: list[Value] = field(default_factory=list)
    name: str = ""
    """Its site in the saved choices."""
    readers: list[TensorOp] = field(default_factory=list)
    """The ops that take these values out of the group."""
    writers: list[TensorOp] = field(default_factory=list)
    bits: int = 0
    """The least that it gets; 0 if the values stay float."""
    is_input: bool = False
    is_output: bool = False
    table_size: int = 0
    """The elements of the large constants that are stored in its type."""
    is_score: bool = False
    is_exact: bool = False
    """Whole numbers must be representable."""
    wide_readers: Collection[OpKind] = ()
    """The products that read it in 16 bits too."""
    seen: Range = (0.0, 0.0)
    """The extremes in calibration."""
    required: Range = (0.0, 0.0)
    """What the range must cover, whatever calibration sees."""
    clipped: Range | None = None
    """The best range for 8 bits, if that is not `seen`."""
    headroom: float = 2.0
    """How much further than `seen` a 16-bit range goes."""

    def cover(self, low: float, high: float) -> None:
        self.required = _hull(self.required, (low, high))

    @property
    def extent(self) -> Range:
        return _hull(self.seen, self.required)

    def quantization(self, bits: int, formats: IntegerFormats) -> Quantization:
        low, high = (bits == NARROW and self.clipped) or self.seen
        if bits == WIDE and self.required == (0, 0):  # masks and tables have known ends
            low, high = low * self.headroom, high * self.headroom
        fit = dyadic if self.is_exact else covering
        return fit(formats.storage(bits), *_hull((low, high), self.required))


def _hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _span(ends: Range) -> float:
    return ends[1] - ends[0]


class Plan:
    """Every op's scheme and, once `form_groups` has the extremes, every float value's group."""

    def __init__(self, module: ModuleOp, precision: Precision) -> None:
        self.module, self.precision = module, precision
        self.formats, self.default = precision.formats, precision.default
        self.functions = {function.name: function for function in functions(module)}
        self.schemes: dict[TensorOp, Scheme | None] = {}
        self.needs: dict[Value, Need] = {}
        self.masked: dict[Value, float] = {}
        self.formula_ends: dict[Value, Scheme] = {}
        for function in self.functions.values():
            self.needs |= find_needs(function)
            self.masked |= find_masked(function, self.needs)
            for op in function.ops:
                if not op.kind.is_constant:
                    self.schemes[op] = self.default if op.kind in CARRIERS else precision.of(op)
        writes = (op for function in self.functions.values() for op in cache_writes(function))
        self._cache_lengths = set(map(cache_length, writes))
        self._steep = {op for op in self.schemes if is_steep(op)}
        self._round_inputs_late()
        self._keep_formulas_whole()
        self.groups: dict[Value, Group] = {}
        self._ties = list(self._required_ties())
        self._build_groups({})

    def _keep_formulas_whole(self) -> None:
        for ops in unrounded_regions(list(self.schemes), self.formats, self.needs):
            if schemes := [scheme for op in ops if (scheme := self.precision.asked(op))]:
                inner = {value for op in ops for value in op.outputs}
                sources = [v for op in ops for v in op.inputs if v not in inner and not v.constant]
                self.schemes.update(dict.fromkeys(ops))
                self._steep.update(() if self._steep.isdisjoint(ops) else ops)
                if self.formats.has_tables:
                    self.formula_ends |= dict.fromkeys((*sources, ops[-1].output), schemes[0])

    def _round_inputs_late(self) -> None:
        if not (self.formats.has_float or self.formats.has_tables):
            return
        for step in (s for f in self.functions.values() for s in find_normalizations(f)):
            if scheme := self.schemes[step.ops[-1]]:
                self.schemes.update(dict.fromkeys(step.ops))
                self.formula_ends[step.ops[-1].output] = scheme

    def cloned(self) -> tuple["Plan", dict[Value, Value]]:
        """The same plan for a copy of the module, and the copy of each value."""
        twin, twins = copy(self), dict[Any, Any]()
        twin.module = self.module.clone(twins)
        twin.functions = {function.name: function for function in functions(twin.module)}
        pairs = zip(self.functions.values(), twin.functions.values())
        ops = {old: new for before, after in pairs for old, new in zip(before.ops, after.ops)}
        twin.schemes = {ops[op]: scheme for op, scheme in self.schemes.items()}
        twin.needs = {twins[value]: need for value, need in self.needs.items()}
        twin.groups = {twins[value]: group for value, group in self.groups.items()}
        twin.formula_ends = {twins[value]: scheme for value, scheme in self.formula_ends.items()}
        return twin, twins

    @property
    def distinct_groups(self) -> list[Group]:
        return list(dict.fromkeys(self.groups.values()))

    def passes_on(self, op: TensorOp) -> bool:
        """Whether `op` gives elements of its operands, so that it can keep their type."""
        if self.schemes[op] is None:
            return False
        if op.kind is nn.clamp and op.output.is_float:  # saturation can stand in for it
            need = self.needs[op.inputs[0]]
            return need.low >= op.attrs["min"] and need.high <= op.attrs["max"]
        return picks(op)

    def leaves_group(self, value: Value, reader: TensorOp) -> bool:
        if reader.kind in CARRIERS:
            return False
        return not self.passes_on(reader) or self.groups[reader.output] is not self.groups[value]

    def form_groups(self, extremes: dict[Value, Range], graded: set[Value]) -> None:
        """Shares scales across concatenations and selects, and fixes what needs 16 bits.

        `graded` has the scores with more than two distinct values.
        """
        self._build_groups(extremes)
        self._build_groups(self._join_like_ranges(extremes))
        self._name_groups()
        ops = list(self.schemes)
        whole, exact = whole_numbers(ops), coordinates(ops)
        for group in self.distinct_groups:
            is_coordinate = not exact.isdisjoint(group.values) and self.can_widen(group)
            is_whole = whole.issuperset(group.values) and not group.is_score
            group.is_exact = is_coordinate or (is_whole and _span(group.extent) < 1 << WIDE - 1)
            if group.table_size and group.bits and self.default.weight_bits < NARROW:
                group.bits = NARROW  # or an embedding table would outweigh the 4-bit layers
            if group.bits == NARROW and (is_coordinate or self._needs_16_bits(group, graded)):
                group.bits = WIDE

    def can_widen(self, group: Group) -> bool:
        """Whether the target has all that touches `group` in 16 bits."""
        ops = (*group.writers, *group.readers)
        if not self.formats.has_wide_lookups and any(op in self._steep for op in ops):
            return False
        return all(self.precision.exists_in_16_bits(op) for op in ops if self.schemes[op])

    def _required_ties(self) -> Iterator[Sequence[Value]]:
        """Values that must have one type, or lose nothing by it."""
        buffers: dict[str, list[Value]] = {}
        for op in self.schemes:
            if op.kind in (nn.read_state, nn.write_state):
                buffers.setdefault(op.attrs["name"], []).extend((*op.inputs, *op.outputs))
            elif op.kind is nn.cond:
                bodies = [self.functions[op.attrs[name]] for name in ("if_true", "if_false")]
                yield from zip(tuple(op.inputs)[1:], *(body.inputs for body in bodies))
                yield from zip(op.outputs, *(body.outputs for body in bodies))
            elif op.kind is nn.while_loop:
                test, body = (self.functions[op.attrs[name]] for name in ("test", "body"))
                yield from zip(op.inputs, op.outputs, test.inputs, body.inputs, body.outputs)
            elif self.passes_on(op) and (op.kind is nn.scatter or not joins(op)):
                yield op.inputs[0], op.output
        yield from buffers.values()

    def _join_like_ranges(self, extremes: dict[Value, Range]) -> dict[Value, Range]:
        """Ties each operand of a join to its result, unless another reader needs a finer scale."""
        extremes, sets = dict(extremes), DisjointSet(self.distinct_groups)
        finest = {group: _span(group.extent) for group in self.distinct_groups}
        extents = {group: group.extent for group in self.distinct_groups}
        for op in (op for op in self.schemes if self.passes_on(op) and joins(op)):
            for value in (v for v in floats(op.inputs) if not v.constant):
                own = self.groups[value]
                ours, theirs = sets.find(own), sets.find(self.groups[op.output])
                is_shared = own.is_output or any(reader is not op for reader in own.readers)
                is_shared = is_shared or own is not ours or len(own.writers) > 1
                extent = _hull(extents[ours], extents[theirs])
                least = min(finest[theirs], finest[ours] if is_shared else np.inf)
                if not is_shared and op.kind is nn.select and not own.is_score:
                    extent = extents[theirs]  # what is never selected may saturate
                    for member in own.values:
                        extremes.pop(member, None)
                elif is_shared and 0 < _UNLIKE * least < _span(extent):
                    continue
                sets.union(ours, theirs)
                extents[sets.find(ours)], finest[sets.find(ours)] = extent, least
                self._ties.append((value, op.output))
        return extremes

    def _build_groups(self, extremes: dict[Value, Range]) -> None:
        values = [v for function in self.functions.values() for v in floats(function.inputs)]
        values += [value for op in self.schemes for value in floats(op.outputs)]
        sets = DisjointSet(values)
        for tied in self._ties:
            varying = [value for value in tied if value.is_float and not value.constant]
            for value in varying[1:]:
                sets.union(varying[0], value)
        by_root: dict[Value, Group] = {}
        self.groups = {value: by_root.setdefault(sets.find(value), Group()) for value in values}
        for value, group in self.groups.items():
            group.values.append(value)
            group.seen = _hull(group.seen, extremes.get(value, group.seen))
        self._describe_ops()
        self._describe_values()

    def _describe_ops(self) -> None:
        for op, scheme in self.schemes.items():
            read = [self.groups[v] for v in op.inputs if v in self.groups]
            written = [self.groups[v] for v in op.outputs if v in self.groups]
            for value in op.inputs:
                if value in self.groups and self.leaves_group(value, op):
                    self.groups[value].readers.append(op)
            if self.passes_on(op):
                for constant in (v for v in floats(op.inputs) if v.constant):
                    self._cover_constant(written[0], constant, self.needs.get(op.output, Need()))
            elif op.kind not in CARRIERS:
                for group in written:
                    group.writers.append(op)
                for group in (read + written) if scheme else ():
                    group.bits = max(group.bits, scheme.activation_bits if scheme else 0)
            if op.kind is nn.cast and written and op.inputs[0].dtype.name in ("int8", "uint8"):
                written[0].cover(*finite_range(op.inputs[0].dtype))

    def _describe_values(self) -> None:
        for value, group in self.groups.items():
            need = self.needs.get(value, Need())
            group.is_score |= need.softmax_axis is not None or value in self.masked
            group.is_score |= need.is_score and value.kind is None
            if value in self.masked and need.softmax_axis is None:
                group.cover(-MASK_DEPTH, self.masked[value])
            if value in self.formula_ends:
                group.bits = max(group.bits, self.formula_ends[value].activation_bits)
        for group in self.distinct_groups:
            if not group.bits and all(self.schemes[op] for op in (*group.writers, *group.readers)):
                group.bits = self.default.activation_bits
        for function in (f for f in self.functions.values() if not f.is_private):
            for group in self._groups_of(function.inputs):
                group.is_input = True
            for group in self._groups_of(function.outputs):
                group.is_output = True

    def _groups_of(self, values: Iterable[Value]) -> list[Group]:
        return [self.groups[value] for value in values if value in self.groups]

    def _cover_constant(self, group: Group, constant: Value, need: Need) -> None:
        array = compact(constant.array)
        low, high = constants.extremes(array)
        limit = MASKED if need.is_score else ENDLESS
        if not -limit < low <= high < limit:
            array = array[np.abs(array.astype(F32)) < limit]
            low, high = constants.extremes(array)
        group.cover(max(low, need.low), min(high, need.high))
        group.table_size += array.size if array.size >= LARGE else 0

    def _name_groups(self) -> None:
        """Such as "blocks.0.attn:linear#2", which still holds after the model is retrained."""
        counts: Counter[str] = Counter()
        for group in self.distinct_groups:
            first = group.values[0]
            stem = "input"
            if first.kind is not None:
                stem = f"{first.producer.source.module}:{first.kind.name.removeprefix('nn.')}"
            counts[stem] += 1
            group.name = stem.removeprefix(":") + (f"#{counts[stem]}" if counts[stem] > 1 else "")

    def _needs_16_bits(self, group: Group, graded: set[Value]) -> bool:
        """Whether `group` must hold values that the calibration data need not show."""
        if group.is_score and group.is_input and group.seen == (0, 0):
            group.cover(-MASK_DEPTH, 1)  # a mask that the data never used: added, or a factor?
            return True
        if group.is_score:  # a mask of two values is exact in 8 bits; one on top of a bias is not
            return group.extent[0] <= -MASK_DEPTH / 2 and not graded.isdisjoint(group.values)
        if group.is_input or group.table_size or not self.can_widen(group):
            return False
        if any(self._spans_a_cache(op) for op in group.writers):
            group.wide_readers = PRODUCTS
            return True
        # Positions and angles need a fine scale however large they are, as in rotary embeddings.
        counts = any(op.kind is nn.cast and op.inputs[0].dtype.kind == "i" for op in group.writers)
        is_absolute = counts or any(op.kind in _PERIODIC for op in group.readers)
        is_long = _span(group.seen) > _LONGEST_ANGLE and group.required == (0, 0)
        group.wide_readers = WEIGHTED if is_absolute and is_long else ()
        return bool(group.wide_readers)

    def _spans_a_cache(self, op: TensorOp) -> bool:
        """The shares of such a softmax shrink as the cache fills, until 8 bits make them zero."""
        length = op.output.shape[op.attrs["axis"]] if op.kind is nn.softmax else 0
        return length > _LONGEST_NARROW_SOFTMAX and length in self._cache_lengths


def joins(op: TensorOp) -> bool:
    """Whether a picking op has several sources, whose ranges may be unlike."""
    return len(floats(op.inputs)) > 1
