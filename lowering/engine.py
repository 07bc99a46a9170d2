"""Applying rules: sweeps in program order, until one changes nothing."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from fxdsl.dialects.builder import Builder
from fxdsl.dialects.errors import CompileError, InvalidOp
from fxdsl.dialects.function import Function, functions
from fxdsl.dialects.ir import TensorOp, Value, attrs_key
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.symbols import UnknownSize
from fxdsl.dialects.types import TensorType
from fxdsl.lowering.matching import Match, computes_on_integers
from fxdsl.lowering.observers import active_observers
from fxdsl.lowering.rules import NoMatch, Rule, RuleSet

_BASE_BUDGET, _BUDGET_PER_OP = 20_000, 100


def apply_rules(
    module: ModuleOp,
    rules: RuleSet,
    merge: bool = True,
    where: Callable[[TensorOp], bool] | None = None,
) -> None:
    """Rewrites to a fixpoint and removes dead ops. `merge` adds CSE; `where` picks the roots."""
    rules = rules.enabled()
    for function in functions(module):
        with _Rewriter(function, rules, merge, where) as rewriter:
            while rewriter.sweep():
                pass


class _Rewriter(Builder):
    def __init__(
        self,
        function: Function,
        rules: RuleSet,
        merge: bool,
        where: Callable[[TensorOp], bool] | None,
    ) -> None:
        super().__init__(function.block)
        self.function, self.rules, self.merge, self.where = function, rules, merge, where
        self.observers = active_observers.get()
        self.explained = {r for r in rules.rules for o in self.observers if o.explains(r.name)}
        self.budget = _BASE_BUDGET + _BUDGET_PER_OP * len(function.ops)
        self.recent: deque[str] = deque(maxlen=200)
        self.built: list[TensorOp] = []
        self.earlier: dict[Hashable, TensorOp] = {}
        """With `merge`, the ops that this sweep has passed, by what they compute."""

    def create(
        self,
        kind: OpKind,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
    ) -> Sequence[Value]:
        # Lowerings ask for the same few constants over and over.
        if kind.is_constant:
            twin = self.earlier.get((kind, (), attrs_key(attrs), *types))
            if twin is not None and twin.parent is not None:
                return twin.outputs
        return super().create(kind, operands, types, attrs)

    def insert(self, op: TensorOp) -> TensorOp:
        self.built.append(op)
        return super().insert(op)

    def sweep(self) -> bool:
        """Visits each op once, and the ops that replace one right after it."""
        changed, end = False, self.function.terminator
        self.earlier = {}
        op = cast(TensorOp, self.function.block.first_op)
        while op is not end:
            resume = self._visit(op)
            changed = changed or resume is not None
            op = cast(TensorOp, resume or op._next_op)
        return changed

    def _visit(self, op: TensorOp) -> Operation | None:
        """Where to go on if `op` was changed, or else None."""
        if _is_dead(op):
            return self._replace(op, ())
        rules = self.rules.by_kind.get(op.kind)
        if rules and (self.where is None or self.where(op)):
            self.move_to(op)
            is_quantized = computes_on_integers(op)
            operand_kinds = [value.kind for value in op.inputs]
            for rule in rules:
                may_fit = (rule.quantized or not is_quantized) and (
                    rule.needs is None or not rule.needs.isdisjoint(operand_kinds)
                )
                if not may_fit and rule not in self.explained:
                    continue
                if (replacement := self._try(rule, op)) is not None:
                    self._record(rule.name, op, replacement)
                    return self._replace(op, replacement)
        for pattern in self.rules.xdsl_patterns:
            if (resume := self._try_xdsl(pattern, op)) is not None:
                return resume
        if self.merge and not op.kind.has_effect:
            key = op.kind, op.inputs, attrs_key(op.attrs), *[v._type for v in op.outputs]
            if (twin := self.earlier.setdefault(key, op)) is not op:
                if twin.parent is not None:
                    return self._replace(op, twin.outputs)
                self.earlier[key] = op
        return None

    def _try(self, rule: Rule, op: TensorOp) -> Sequence[Value] | None:
        match = Match(op, rule.quantized, explain=True) if rule in self.explained else None
        if match and not rule.quantized and computes_on_integers(op):
            return None
        for arguments in rule.arguments(op, match):
            try:
                replacement = rule.body(*arguments)
            except (NoMatch, UnknownSize) as refusal:
                replacement = None
                if match is not None:
                    match.fail(str(refusal), op, extra_progress=3)
            except InvalidOp as error:
                message = f"rule {rule.name} built an invalid op: {error.message}"
                raise CompileError(message, op.source) from error
            if replacement is not None and replacement not in op.outputs:
                return _checked(rule, op, replacement)
            if self.built:
                erase_dead(self.built)
                self.built = []
        if match is not None and match.reason:
            for observer in self.observers:
                observer.missed(rule.name, op, match.reason, match.place, match.matched)
        return None

    def _try_xdsl(self, pattern: RewritePattern, op: TensorOp) -> Operation | None:
        rewriter, previous, location = PatternRewriter(op), op.prev_op, op.location
        rewriter.operation_insertion_handler.append(lambda new: setattr(new, "location", location))
        self.move_to(op)
        pattern.match_and_rewrite(op, rewriter)
        self.built = []
        if not rewriter.has_done_action:
            return None
        self._record(type(pattern).__name__, op, ())
        return previous if previous and previous.parent else self.function.block.first_op

    def _record(self, name: str, op: TensorOp, replacement: Sequence[Value]) -> None:
        for observer in self.observers:
            observer.rewriting(name, op, replacement)
        self.recent.append(name)
        self.budget -= 1
        if self.budget < 0:
            names = " and ".join(sorted(name for name, _ in Counter(self.recent).most_common(4)))
            message = f"rewriting does not end: {names} keep firing, so one undoes another"
            raise CompileError(message, op.source)

    def _replace(self, op: TensorOp, replacement: Sequence[Value]) -> Operation | None:
        following, built, self.built = op._next_op, self.built, []
        for old, new in zip(op.outputs, replacement):
            old.replace_all_uses_with(new)
        erase_dead([*built, *_erase(op)])
        return next((new for new in built if new.parent is not None), following)


def _checked(rule: Rule, op: TensorOp, replacement: Any) -> Sequence[Value]:
    values = (replacement,) if isinstance(replacement, Value) else replacement
    if not isinstance(values, Sequence) or not all(isinstance(v, Value) for v in values):
        raise CompileError(f"rule {rule.name} must return values, not {values!r}", op.source)
    if [value._type for value in values] != [value._type for value in op.outputs]:
        types = ", ".join(str(value.type) for value in values)
        raise CompileError(f"rule {rule.name} gave {types} for {op.signature}", op.source)
    return values


def _is_dead(op: TensorOp) -> bool:
    for result in op.outputs:
        if result.first_use is not None:
            return False
    return not op.kind.has_effect


def _erase(op: TensorOp) -> list[TensorOp]:
    """Removes `op`, and gives the ops that it used."""
    op.detach()
    op.drop_all_references()
    return [value.producer for value in op.inputs if value.kind is not None]


def erase_dead(candidates: Iterable[TensorOp]) -> None:
    """Removes those of `candidates` that nothing uses, and then what only they used."""
    stack = list(candidates)
    while stack:
        op = stack.pop()
        if op.parent is not None and _is_dead(op):
            stack += _erase(op)
