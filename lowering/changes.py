"""The ops that one firing of a rule removes and adds, for the tools that show or check it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fxdsl.dialects.ir import TensorOp
from fxdsl.lowering.observers import Firing


class Change(NamedTuple):
    """What a firing does to the IR. In each list, an op follows those that it reads."""

    context: list[TensorOp]
    """The ops that stay, and make the operands of the others."""
    removed: list[TensorOp]
    added: list[TensorOp]

    @classmethod
    def of(cls, firing: Firing) -> "Change":
        built, new = set(firing.built), firing.substitutes.values()
        results = [value.producer for value in new if value.kind]
        effects = [op for op in firing.built if op.kind.has_effect or not new]
        added = _behind([*results, *effects], built.__contains__)
        kept = {*results, *(operand for op in added for operand in _producers(op))}
        gone, stack = built.union(firing.roots), list(firing.roots)
        while stack:
            for op in _producers(stack.pop()):
                users = (user for value in op.outputs for user in value.users)
                if op not in gone and op not in kept and gone.issuperset(users):
                    gone.add(op)
                    stack.append(op)
        removed = _behind(firing.roots, gone.__contains__)
        operands = (operand for op in (*removed, *added) for operand in _producers(op))
        return cls([op for op in dict.fromkeys(operands) if op not in gone], removed, added)

    def marked(self) -> Iterator[tuple[str, TensorOp]]:
        """As the lines of a diff."""
        for mark, ops in zip(" -+", self):
            yield from ((mark, op) for op in ops)


def _producers(op: TensorOp) -> list[TensorOp]:
    return [value.producer for value in op.inputs if value.kind]


def _behind(roots: Iterable[TensorOp], is_wanted: Callable[[TensorOp], bool]) -> list[TensorOp]:
    order: dict[TensorOp, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        op, has_operands = stack.pop()
        if has_operands:
            order[op] = None
        elif op not in order and is_wanted(op):
            stack += [(op, True), *((operand, False) for operand in reversed(_producers(op)))]
    return list(order)
