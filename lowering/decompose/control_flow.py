"""Branches and loops as straight-line code, for the targets that have no control flow."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import current_builder
from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.function import Function, all_ops, function_named, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.decompose.pieces import reshaped
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.lowering.simplify.folding import FOLDING
from fxdsl.lowering.simplify.noops import NOOPS

CONTROL_FLOW = RuleSet("inline-control-flow")

MAX_UNROLLED_OPS = 100_000

_CALLEES = {nn.cond: ("if_true", "if_false"), nn.while_loop: ("test", "body")}
_ROLES = [role for roles in _CALLEES.values() for role in roles]
"""A target's own branches and loops name their functions by the same attributes."""
_HARMLESS_OPERAND = {
    **dict.fromkeys((nn.gather, nn.gather_elements, nn.scatter, nn.scatter_elements), (1, 0)),
    **dict.fromkeys((nn.log, nn.sqrt, nn.rsqrt, nn.reciprocal, nn.pow), (0, 1)),
    nn.exp: (0, 0),
    nn.div: (1, 1),
}
"""The ops that can fail or leave the finite numbers: which operand decides, and a safe value."""


def _callee(op: TensorOp, role: str) -> Function:
    return function_named(op.get_toplevel_object(), op.attrs[role])  # pyright: ignore


def _inlined(body: Function, arguments: Sequence[Value], taken: Value | None = None) -> list[Value]:
    """Builds the ops of `body` here. Where `taken` is false, they get harmless operands."""
    builder, values = current_builder(), dict(zip(body.inputs, arguments))
    outer = builder.location
    for op in body.ops:
        require(taken is None or not op.kind.has_effect, "a branch writes state")
        builder.location, operands = op.location, [values[x] for x in op.inputs]
        if taken is not None and op.kind in _HARMLESS_OPERAND:
            index, number = _HARMLESS_OPERAND[op.kind]
            if operands[index].constant is None:
                operands[index] = nn.select(taken, operands[index], number)
        results = builder.build(op.kind, operands, [x.type for x in op.outputs], op.attrs)
        values.update(zip(op.outputs, results))
    builder.location = outer
    return [values[x] for x in body.outputs]


@CONTROL_FLOW.rule(nn.cond)
def cond_to_select(condition: Value, arguments: Sequence[Value], op: TensorOp) -> list[Value]:
    """`cond(c, f, g, x)` becomes `select(c, f(x), g(x))`, or one branch if `c` is constant.

    The branch that is not taken may rely on `c`, so its indices, divisors and logarithms get
    harmless operands.
    """
    if condition.scalar is not None:
        return _inlined(_callee(op, "if_true" if condition.scalar else "if_false"), arguments)
    taken = reshaped(condition)
    if_true = _inlined(_callee(op, "if_true"), arguments, taken)
    if_false = _inlined(_callee(op, "if_false"), arguments, ~taken)
    return [nn.select(taken, a, b) for a, b in zip(if_true, if_false)]


@CONTROL_FLOW.rule(nn.while_loop)
def unroll_loop(carried: Sequence[Value], op: TensorOp) -> Sequence[Value]:
    """A `while_loop` whose test folds to a constant on every trip becomes its body, repeated."""
    test, body = _callee(op, "test"), _callee(op, "body")
    for _ in range(trips := MAX_UNROLLED_OPS // max(len(body.ops), 1)):
        goes_on = _inlined(test, carried)[0].scalar
        require(goes_on is not None, "the number of trips depends on the inputs")
        if not goes_on:
            return carried
        carried = _inlined(body, carried)
    reason = f"it has over {trips} trips, which unroll to over {MAX_UNROLLED_OPS} ops"
    advice = "Compile a chunk of the sequence, and carry the state from call to call."
    raise Unsupported("a target without loops", [Refusal(op.signature, reason, op.source)], advice)


@CONTROL_FLOW.rule(nn.scatter)
def join_scattered_rows(axis: int, op: TensorOp) -> Value:
    """Scatters that write each row of a tensor in turn become one `concat` of the rows.

    An unrolled scan leaves them, and each would copy the whole tensor.
    """
    x, rows = op.output, []
    for row in reversed(range(x.shape[axis])):
        writes_row = x.kind is nn.scatter and x.attrs["axis"] == axis and x.inputs[1].size == 1
        require(writes_row and x.inputs[1].scalar == row, "the rows are not written in turn")
        x, _, update = x.inputs
        rows.append(update)
    require(rows, "it is empty")
    return nn.concat(*reversed(rows), axis=axis)


def inline_control_flow(module: ModuleOp, is_refused: Callable[[TensorOp], bool]) -> None:
    """Inlines the branches and unrolls the loops that a target refuses."""
    if not any(function.is_private for function in functions(module)):
        return
    apply_rules(module, RuleSet("dce"), merge=False)  # an unused loop must not be unrolled
    rules = RuleSet.of(CONTROL_FLOW.name, CONTROL_FLOW, NOOPS, FOLDING)
    apply_rules(module, rules, where=lambda op: op.kind not in _CALLEES or is_refused(op))
    for function in reversed(functions(module)):
        called = {op.attrs[role] for op in all_ops(module) for role in _ROLES if role in op.attrs}
        if function.is_private and function.name not in called:
            function.op.detach()
