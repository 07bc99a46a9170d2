"""Passes: named steps on a module, and the text that lists them."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.collector import paused_garbage_collection
from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.observers import active_observers
from fxdsl.lowering.rules import RuleSet

_STEP = re.compile(r"\s*([\w.-]+)\s*(?:\{([^{}]*)\})?\s*(?:,|$)")
_OPTION_TYPES: dict[Any, Callable[[str], Any]] = {
    int: int,
    float: float,
    bool: lambda text: {"true": True, "false": False}[text.lower()],
}


@dataclass(frozen=True)
class Pass:
    """A function that changes a module in place. Its other parameters are its options."""

    name: str
    function: Callable[..., None]
    doc: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    rules: RuleSet | None = None
    """The rules that it applies, for references and for running one alone."""

    @classmethod
    def of_rules(cls, rules: RuleSet) -> Self:
        return cls(rules.name, lambda module: apply_rules(module, rules), rules.doc, rules=rules)

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def with_options(self, **options: Any) -> Self:
        return replace(self, options={**self.options, **options})

    def __str__(self) -> str:
        """The pass as a pipeline names it."""
        options = " ".join(f"{name}={getattr(v, 'name', v)}" for name, v in self.options.items())
        return f"{self.name}{{{options}}}" if options else self.name

    def __call__(self, module: ModuleOp) -> None:
        self.function(module, **self.options)


def define_pass(name: str, rules: RuleSet | None = None) -> Callable[[Callable[..., None]], Pass]:
    return lambda function: Pass(name, function, inspect.getdoc(function) or "", rules=rules)


def run_passes(module: ModuleOp, passes: Iterable[Pass]) -> None:
    observers = active_observers.get()
    with paused_garbage_collection():
        for step in passes:
            for observer in observers:
                observer.before_pass(str(step), module)
            step(module)
            for observer in reversed(observers):
                observer.after_pass(str(step), module)


def parse_pipeline(text: str, lookup: Callable[[str], Pass]) -> list[Pass]:
    """The passes of a text such as `canonicalize,decompose{ops=gelu,silu target=qnn}`."""
    passes, position, text = [], 0, text.strip()
    while position < len(text):
        if (match := _STEP.match(text, position)) is None:
            expected = "expected name{option=value},name"
            raise CompileError(f"cannot read the pipeline at '{text[position:]}': {expected}")
        step, position = lookup(match[1]), match.end()
        options = dict(_parse_option(step, word) for word in (match[2] or "").split())
        for name, parameter in step.parameters.items():
            if parameter.default is parameter.empty and name not in {*options, *step.options}:
                raise CompileError(f"pass {step.name} needs the option '{name}'")
        passes.append(step.with_options(**options))
    return passes


def _parse_option(step: Pass, word: str) -> tuple[str, Any]:
    name, _, text = word.partition("=")
    name = name.replace("-", "_")
    if name not in step.parameters:
        raise unknown_name(f"{step.name} option", name, step.parameters)
    try:
        return name, _OPTION_TYPES.get(step.parameters[name].annotation, str)(text or "true")
    except (ValueError, KeyError):
        raise CompileError(f"'{text}' is not a value for {step.name} option '{name}'") from None
