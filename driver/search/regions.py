"""The neighbourhood of an op, as a small module on which a vendor's compiler is quick."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.function import methods
from fxdsl.dialects.ir import TensorOp
from fxdsl.lowering.extraction import extract


class Region(NamedTuple):
    module: ModuleOp
    root: TensorOp
    """The copy of the op that the region was grown from."""


def region_around(root: TensorOp, radius: int) -> Region:
    """`root` with what feeds it and what it feeds, up to `radius` ops away. Views count for none.

    The other readers of its first operand come along too, since a rewrite may merge them.
    """
    siblings = _users(root.inputs[0].users) if root.inputs and not root.inputs[0].constant else ()
    members = {
        *_within(radius, [root], _producers),
        *_within(
            radius, [root, *siblings], lambda op: _users(u for v in op.outputs for u in v.users)
        ),
    }
    assert root.parent is not None
    ops = cast(list[TensorOp], [op for op in root.parent.ops if op in members])
    outputs = [v for op in ops for v in op.outputs if not members.issuperset(v.users)]
    module, _ = extract(ops, outputs)
    copies = [op for op in methods(module)[0].ops if not op.kind.is_constant]
    return Region(module, copies[ops.index(root)])


def _within(
    radius: int, start: Iterable[TensorOp], neighbours: Callable[[TensorOp], Iterable[TensorOp]]
) -> set[TensorOp]:
    left = dict.fromkeys(start, radius)
    pending = list(left)
    while pending:
        for other in neighbours(op := pending.pop()):
            remaining = left[op] - (not other.kind.is_view)
            if remaining > left.get(other, -1):
                left[other] = remaining
                pending.append(other)
    return set(left)


def _producers(op: TensorOp) -> Iterator[TensorOp]:
    for value in op.inputs:
        if value.kind not in (None, nn.read_state) and value.constant is None:
            yield value.producer


def _users(users: Iterable[object]) -> list[TensorOp]:
    return [user for user in users if isinstance(user, TensorOp) and not user.kind.has_effect]
