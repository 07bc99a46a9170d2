"""Applying rules: sweeps in program order, until one changes nothing.

Rules with several roots get a sweep of their own whenever the others have nothing left to do. So
they see all their roots in canonical form, and cost nothing where there are none.
"""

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
from fxdsl.dialects.types import TensorType
from fxdsl.lowering.dry_run import REFUSALS, near_miss
from fxdsl.lowering.matching import computes_on_integers
from fxdsl.lowering.observers import Firing, active_observers, watching
from fxdsl.lowering.placement import locate, reorder, schedule, span_of
from fxdsl.lowering.rules import Rule, RuleSet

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
            while rewriter.sweep() or rewriter.sweep_multi_root():
                pass
        if rewriter.observers:
            with watching():
                rewriter.report_near_misses()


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
        # Lowerings ask for the same few constants over and over, so an earlier one is reused.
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
            op = cast(TensorOp, resume or op.next_op)
        return changed

    def sweep_multi_root(self) -> bool:
        by_kind, changed = self.rules.multi_root_by_kind, False
        # A reused constant might stand below the place where the new ops are built.
        self.earlier = {}
        for op in self.function.ops if by_kind.rules else ():
            for rule in by_kind[op.kind]:
                if op.parent is not None and (self.where is None or self.where(op)):
                    changed |= self._try_multi_root(rule, op)
        return changed

    def report_near_misses(self) -> None:
        """Only the ops that are left count: the others were steps on the way."""
        wanted = {r for o in self.observers for r in self.rules.rules if o.explains(r.name)}
        for op in self.function.ops if wanted else ():
            rules = [rule for rule in self.rules.starting_at(op.kind) if rule in wanted]
            for rule in rules if rules and (self.where is None or self.where(op)) else ():
                if (miss := near_miss(rule, op)).reason:
                    for observer in self.observers:
                        observer.missed(rule.name, op, miss.reason, miss.place, miss.matched)

    def _visit(self, op: TensorOp) -> Operation | None:
        """Where to go on if `op` was changed, or else None."""
        if _is_dead(op):
            return self._replace(op, ())
        rules = self.rules.by_kind[op.kind]
        if rules and (self.where is None or self.where(op)):
            self.move_to(op)
            is_quantized = op.is_quantized and computes_on_integers(op)
            operand_kinds = [value.kind for value in op.inputs]
            for rule in rules:
                if is_quantized and not rule.quantized:
                    continue
                if rule.needs is not None and rule.needs.isdisjoint(operand_kinds):
                    continue
                if (replacement := self._try(rule, op)) is not None:
                    self._record(rule, (op,), replacement)
                    return self._replace(op, replacement)
        for pattern in self.rules.xdsl_patterns:
            if (resume := self._try_xdsl(pattern, op)) is not None:
                return resume
        if self.merge and not op.kind.has_effect:
            key = op.kind, op.inputs, attrs_key(op.attrs), *[v.type for v in op.outputs]
            if (twin := self.earlier.setdefault(key, op)) is not op:
                if twin.parent is not None and twin.attributes == op.attributes:
                    return self._replace(op, twin.outputs)
                self.earlier[key] = op
        return None

    def _try(self, rule: Rule, op: TensorOp) -> Sequence[Value] | None:
        for arguments in rule.arguments(op):
            replacement = _call(rule, arguments, op)
            if replacement is not None and replacement not in op.outputs:
                return _checked(rule, (op,), replacement)
            if self.built:
                self._discard_built()
        return None

    def _try_multi_root(self, rule: Rule, op: TensorOp) -> bool:
        match = rule.match_at(op)
        for arguments in rule.arguments(op, match):
            self.move_to(span_of(match.roots)[-1])
            replacement = _call(rule, arguments, op)
            values = () if replacement is None else _checked(rule, match.roots, replacement)
            is_replaced = self._replace_roots(rule, match.roots, values)
            self._discard_built()
            if is_replaced:
                return True
        return False

    def _discard_built(self) -> None:
        erase_dead(self.built)
        self.built = []

    def _try_xdsl(self, pattern: RewritePattern, op: TensorOp) -> Operation | None:
        rewriter, previous, location = PatternRewriter(op), op.prev_op, op.location

        def inserted(new: Operation) -> None:
            new.location = location
            self.built.append(cast(TensorOp, new))

        rewriter.operation_insertion_handler.append(inserted)
        self.move_to(op)
        pattern.match_and_rewrite(op, rewriter)
        if rewriter.has_done_action:
            self._record(pattern, (op,), ())
        self.built = []
        if not rewriter.has_done_action:
            return None
        return previous if previous and previous.parent else self.function.block.first_op

    def _record(
        self, rule: Rule | RewritePattern, roots: Sequence[TensorOp], values: Sequence[Value]
    ) -> None:
        name = rule.name if type(rule) is Rule else type(rule).__name__
        if self.observers:
            is_built_in = getattr(rule, "is_built_in", False)
            firing = Firing(name, roots, _substitutes(roots, values), self.built, is_built_in)
            with watching():
                for observer in self.observers:
                    observer.firing(firing)
        self.recent.append(name)
        self.budget -= 1
        if self.budget < 0:
            names = " and ".join(sorted(name for name, _ in Counter(self.recent).most_common(4)))
            message = f"rewriting does not end: {names} keep firing, so one undoes another"
            raise CompileError(message, roots[0].source)

    def _replace_roots(
        self, rule: Rule, roots: Sequence[TensorOp], values: Sequence[Value]
    ) -> bool:
        """Puts `values` in the place of the roots' results, unless that would make a cycle."""
        if not (substitutes := _substitutes(roots, values)):
            return False
        built, span = set(self.built), span_of([*roots, *self.built])
        if (order := schedule(span, substitutes, built)) is None:
            return False
        locate(built, substitutes)
        changed = [root for root in roots if not substitutes.keys().isdisjoint(root.outputs)]
        self._record(rule, changed, [substitutes.get(v, v) for r in changed for v in r.outputs])
        reorder(span, order)
        uses = [(use, new) for old, new in substitutes.items() for use in old.uses]
        for use, new in uses:
            if use.operation not in built:
                use.operation.operands[use.index] = new
        self.built += roots
        return True

    def _replace(self, op: TensorOp, replacement: Sequence[Value]) -> Operation | None:
        following, built, self.built = op.next_op, self.built, []
        for old, new in zip(op.outputs, replacement):
            old.replace_all_uses_with(new)
        erase_dead([*built, *_erase(op)])
        return next((new for new in built if new.parent is not None), following)


def _call(rule: Rule, arguments: list[Any], op: TensorOp) -> Any:
    """What the rule's function returns, or None if it refuses."""
    try:
        return rule.body(*arguments)
    except REFUSALS:
        return None
    except InvalidOp as error:
        message = f"rule {rule.name} built an invalid op: {error.message}"
        raise CompileError(message, op.source) from error


def _checked(rule: Rule, roots: Sequence[TensorOp], replacement: Any) -> Sequence[Value]:
    values = (replacement,) if isinstance(replacement, Value) else replacement
    results = roots[0].outputs
    if rule.has_several_roots:
        results = [value for root in roots for value in root.outputs]
        if isinstance(values, Sequence) and len(values) == len(results):
            values = [old if new is None else new for old, new in zip(results, values)]
    if not isinstance(values, Sequence) or not all(isinstance(v, Value) for v in values):
        raise CompileError(f"rule {rule.name} must return values, not {values!r}", roots[0].source)
    if [value.type for value in values] != [value.type for value in results]:
        types = ", ".join(str(value.type) for value in values)
        signatures = " and ".join(root.signature for root in roots)
        raise CompileError(f"rule {rule.name} gave {types} for {signatures}", roots[0].source)
    return values


def _substitutes(roots: Sequence[TensorOp], values: Sequence[Value]) -> dict[Value, Value]:
    results = (value for root in roots for value in root.outputs)
    return {old: new for old, new in zip(results, values) if old is not new}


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
