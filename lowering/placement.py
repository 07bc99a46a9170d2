"""Where the ops that replace several roots go, and which source locations they get.

They are built before the last root, where all their operands exist. What reads an earlier root
before that point then has to move down past them, which is impossible if they depend on it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import cast

from fxdsl.dialects.attributes import LocationAttr
from fxdsl.dialects.errors import Location
from fxdsl.dialects.ir import TensorOp, Value


def span_of(ops: Collection[TensorOp]) -> list[TensorOp]:
    """All the ops of the block from the first of `ops` to the last. It walks no further."""
    missing = set(ops)
    above = below = first = last = missing.pop()
    while missing:
        above, below = above.prev_op or above, below.next_op or below
        if above in missing:
            missing.remove(first := cast(TensorOp, above))
        if below in missing:
            missing.remove(last := cast(TensorOp, below))
    span = [first]
    while span[-1] is not last:
        span.append(cast(TensorOp, span[-1].next_op))
    return span


def in_program_order(ops: Iterable[TensorOp]) -> list[TensorOp]:
    wanted = set(ops)
    return [op for op in span_of(wanted) if op in wanted] if wanted else []


def independent(ops: Sequence[TensorOp]) -> list[TensorOp]:
    """Those of `ops`, in program order, that do not depend on one that is kept before them."""
    wanted, kept, dependent = set(ops), [], set[Value]()
    for op in span_of(ops):
        if not dependent.isdisjoint(op.inputs):
            dependent.update(op.outputs)
        elif op in wanted:
            kept.append(op)
            dependent.update(op.outputs)
    return kept


def schedule(
    span: Sequence[TensorOp], substitutes: Mapping[Value, Value], built: Collection[TensorOp]
) -> list[TensorOp] | None:
    """`span` in an order that is valid after the substitution, or None if that makes a cycle.

    The `built` ops keep their operands. Ops that touch state keep their order.
    """
    needs: dict[TensorOp, list[object]] = {}
    latest_effect = None
    for op in span:
        operands = op.inputs if op in built else [substitutes.get(v, v) for v in op.inputs]
        needs[op] = [value.owner for value in operands]
        if _touches_state(op):
            needs[op].append(latest_effect)
            latest_effect = op
    order: list[TensorOp] = []
    while needs:
        placed = len(order)
        for op in list(needs):
            if not any(other in needs for other in needs[op]):
                order.append(op)
                del needs[op]
        if len(order) == placed:
            return None
    return order


def reorder(span: Sequence[TensorOp], order: Sequence[TensorOp]) -> None:
    """Puts the ops of `span` in the given order."""
    block, following = span[-1].parent, span[-1].next_op
    assert block is not None and following is not None
    start = next((i for i, (old, new) in enumerate(zip(span, order)) if old is not new), len(span))
    for op in order[start:]:
        op.detach()
        block.insert_op_before(op, following)


def locate(built: set[TensorOp], substitutes: Mapping[Value, Value]) -> None:
    """Gives each new op the location of the root that it serves, fused if it serves several."""
    places: dict[TensorOp, dict[Location, None]] = {}
    for old, new in substitutes.items():
        source = old.producer.source
        own = [Location(*source[:-1]), *source.others] if source.others else [source]
        seen, stack = set(), [new]
        while stack:
            if (op := stack.pop().owner) in built and op not in seen:
                seen.add(op := cast(TensorOp, op))
                places.setdefault(op, {}).update(dict.fromkeys(own))
                stack += op.inputs
    for op, (first, *others) in places.items():
        fused = Location(*first[:-1], tuple(others)) if others else first
        op.location = LocationAttr(fused)  # pyright: ignore


def _touches_state(op: TensorOp) -> bool:
    """An op without operands that is no constant, such as `nn.read_state`, can only read state."""
    return op.kind.has_effect or not (op.inputs or op.kind.is_constant)
