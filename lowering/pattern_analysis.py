"""What can be read off a pattern before there is any IR to match."""

from collections.abc import Callable, Iterator
from typing import Any

from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.patterns import Capture, Either, Named, OpPattern, Shared


def parts_of(pattern: Any) -> Iterator[Any]:
    """`pattern` and all the patterns of values within it."""
    yield pattern
    match pattern:
        case Named() | Shared():
            yield from parts_of(pattern.pattern)
        case Either(options=inner) | OpPattern(operands=inner):
            for part in inner:
                yield from parts_of(part)


def root_kinds(pattern: Any) -> set[OpKind]:
    match pattern:
        case OpPattern():
            return {pattern.kind}
        case Either():
            return {kind for option in pattern.options for kind in root_kinds(option)}
        case Named() | Shared():
            return root_kinds(pattern.pattern)
    raise TypeError("a pattern must start with an op on captures, such as nn.exp(x)")


def value_names(pattern: Any) -> set[str]:
    """The captures that hold values."""
    return {part.name for part in parts_of(pattern) if isinstance(part, Capture | Named)}


def captured_names(pattern: Any) -> set[str]:
    """The captures that hold values or attributes."""
    ops = [part for part in parts_of(pattern) if isinstance(part, OpPattern)]
    attrs = [attr for op in ops for attr in op.attrs.values()]
    return value_names(pattern) | {attr.name for attr in attrs if isinstance(attr, Capture)}


def operand_kinds(pattern: Any) -> set[OpKind] | None:
    """Kinds of which one must make an operand of the root, or None if any operands may do."""
    match pattern:
        case Named() | Shared():
            return operand_kinds(pattern.pattern)
        case Either():
            options = [operand_kinds(option) for option in pattern.options]
            return None if None in options else set().union(*options)  # pyright: ignore
    for operand in pattern.operands:
        try:
            return root_kinds(operand)
        except TypeError:
            continue
    return None


def op_count(pattern: Any, among_options: Callable[..., int] = min) -> int:
    """The fewest ops that fit `pattern`, or with `max` the most."""
    match pattern:
        case OpPattern():
            return 1 + sum(op_count(operand, among_options) for operand in pattern.operands)
        case Either():
            return among_options(op_count(option, among_options) for option in pattern.options)
        case Named() | Shared():
            return op_count(pattern.pattern, among_options)
    return 0
