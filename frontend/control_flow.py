"""Branches and loops. Their bodies are Python callables here, and private functions in the IR."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder, current_builder
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import BOOL, I32
from fxdsl.frontend.complex_values import Complex, restored, stored
from fxdsl.frontend.operands import Scalar, as_tensor, cast, full, narrow, reshape
from fxdsl.frontend.table import refuse_unless

Body = Callable[..., Sequence[Any]]

_module: ContextVar[ModuleOp] = ContextVar("module")


@contextmanager
def bodies_in(module: ModuleOp) -> Iterator[None]:
    token = _module.set(module)
    try:
        yield
    finally:
        _module.reset(token)


def _is_passed(x: Any) -> bool:
    """Numbers and sizes need no input. Nor do weights, which must stay constants in a body."""
    return isinstance(x, Scalar | Complex) or (isinstance(x, Value) and x.constant is None)


def _like(operand: Any, value: Value) -> Any:
    return Scalar(value) if isinstance(operand, Scalar) else restored(value, operand.type)


class _Operands:
    """What a body takes: `carried` values, which are always inputs, and then `others`."""

    def __init__(self, carried: Sequence[Any], others: Sequence[Any]) -> None:
        self.carried = [
            x if isinstance(x, Value | Complex) else Scalar(as_tensor(x)) for x in carried
        ]
        self.others = others
        self.tensors = [as_tensor(x) for x in (*self.carried, *filter(_is_passed, others))]

    def function(self, role: str, body: Body) -> Function:
        """A private function, which stands above its user."""
        module, location = _module.get(), current_builder().location
        function = Function.create(role, [x.type for x in self.tensors], True)
        inputs = iter(function.inputs)
        with Builder(function.block, simplify=False) as builder:
            builder.location = location
            arguments = [_like(x, next(inputs)) for x in self.carried]
            for x in self.others:
                is_weight = isinstance(x, Value) and x.constant is not None
                again = nn.constant(value=x.constant, out=x.type) if is_weight else x
                arguments.append(_like(x, next(inputs)) if _is_passed(x) else again)
            function.set_outputs([as_tensor(x) for x in body(*arguments)])
        function.op.sym_name = StringAttr(f"{role}.{len(module.body.block.ops) + 1}")
        module.body.block.add_op(function.op)
        return function


def cond(flag: Any, if_true: Body, if_false: Body, others: Sequence[Any]) -> Sequence[Value]:
    operands = _Operands((), others)
    branches = [operands.function("branch", body) for body in (if_true, if_false)]
    types, other_types = ([value.type for value in branch.outputs] for branch in branches)
    refuse_unless(types == other_types, "both branches must give the same shapes and dtypes")
    names: dict[str, Any] = {"if_true": branches[0].name, "if_false": branches[1].name}
    return nn.cond.results(cast(flag, BOOL), *operands.tensors, out=types, **names)


def while_loop(test: Body, body: Body, carried: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    operands = _Operands(carried, others)
    tester, stepper = operands.function("test", test), operands.function("body", body)
    stepper.set_outputs([*stepper.outputs, *stepper.inputs[len(carried) :]])
    types = [value.type for value in stepper.inputs]
    refuse_unless(types == [x.type for x in stepper.outputs], "the body must keep all shapes")
    names: dict[str, Any] = {"test": tester.name, "body": stepper.name}
    results = nn.while_loop.results(*operands.tensors, out=types, **names)
    return [*map(_like, operands.carried, results)]


def scan(
    step: Body,
    carried: Sequence[Any],
    sequences: Sequence[Any],
    others: Sequence[Any],
    stacked: Sequence[Any],
) -> list[Any]:
    """A counted loop. `step` takes what is carried, a row of each sequence, and `others`.

    It gives what is carried next, and then one row for each result of the types `stacked`.
    """
    length = (as_tensor(sequences[0]) if sequences else stored(stacked[0])).shape[0]
    refuse_unless(isinstance(length, int), "its length is dynamic: pass sizes=")
    buffers = [full(t.shape, 0, t.dtype) for t in map(stored, stacked)]
    first, last = len(carried), len(carried) + len(buffers)

    def body(time: Value, *values: Any) -> list[Any]:
        rows = [_row(x, time) for x in values[last : last + len(sequences)]]
        results = step(*values[:first], *rows, *values[last + len(sequences) :])
        written = [
            nn.scatter(buffer, time, reshape(as_tensor(row), (1, *buffer.shape[1:])), axis=0)
            for buffer, row in zip(values[first:last], results[first:], strict=True)
        ]
        return [time + 1, *results[:first], *written]

    start = [nn.const([0], I32), *carried, *buffers]
    _, *results = while_loop(lambda time, *_: [time < length], body, start, [*sequences, *others])
    return [*results[:first], *map(restored, results[first:], stacked)]


def _row(x: Value | Complex, time: Value) -> Value | Complex:
    if isinstance(x, Complex):
        return x.map(_row, time)
    return reshape(nn.gather(x, time, axis=0), x.shape[1:])


def associative_scan(combine: Body, sequences: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """A scan that starts from the first row, and carries the very rows that it gives."""
    whole = [as_tensor(x) for x in sequences]
    if (length := whole[0].shape[0]) <= 1:
        return list(sequences)

    def like(values: Any) -> list[Any]:
        return [restored(value, x.type) for value, x in zip(values, sequences)]

    heads = [narrow(x, 0, 0, 1) for x in whole]
    start = like(reshape(head, head.shape[1:]) for head in heads)
    tails = [narrow(x, 0, 1, length - 1) for x in whole]
    types = [tail.type for tail in tails]
    results = scan(lambda *xs: [*combine(*xs)] * 2, start, like(tails), others, types)
    return like(nn.concat(*parts, axis=0) for parts in zip(heads, results[len(start) :]))
