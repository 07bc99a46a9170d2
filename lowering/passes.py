"""Passes: named steps on a module, and the text that lists them."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.collector import paused_garbage_collection
from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.observers import active_observers, watching
from fxdsl.lowering.rules import RuleSet

_STEP = re.compile(r"\s*([\w.-]+)\s*(?:\{([^{}]*)\})?\s*(?:,|$)")
_NESTED = re.compile(r"\b(?:builtin\.module|func\.func|any)\s*\(((?:[^(){}]|\{[^{}]*\})*)\)")
_OPTION_TYPES: dict[Any, Callable[[str], Any]] = {
    int: int,
    float: float,
    bool: lambda text: {"true": True, "false": False}[text.lower()],
}


@dataclass(frozen=True)
class Pass:
    """A function that changes a module in place. Its other parameters are its options."""

    name: str
    function: Callable[..., Any]
    doc: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    rules: RuleSet | None = None
    """The rules that it applies, for references and for running one alone."""
    is_sequence: bool = False
    """If so, `function` changes nothing itself: it gives the passes to run, from the options."""

    @classmethod
    def sequence(
        cls, name: str, steps: Iterable["Pass"], doc: str = "", rules: RuleSet | None = None
    ) -> Self:
        """A pass that is made of others, which tools and `before=` and `after=` see one by one."""
        listed = tuple(steps)
        return cls(name, lambda module: listed, doc, rules=rules, is_sequence=True)

    @classmethod
    def of_rules(cls, rules: RuleSet) -> Self:
        """A pass that applies `rules` until none fires, and has their name."""
        return cls(rules.name, lambda module: apply_rules(module, rules), rules.doc, rules=rules)

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    @property
    def steps(self) -> Sequence["Pass"]:
        """The passes that this one is made of, if any."""
        return self.function(None, **self.options) if self.is_sequence else ()

    def with_steps(self, steps: Sequence["Pass"]) -> Self:
        return replace(self, function=lambda module, **_: steps, is_sequence=True)

    def with_options(self, **options: Any) -> Self:
        """The same pass with these options set."""
        return replace(self, options={**self.options, **options})

    def __str__(self) -> str:
        """The pass as a pipeline names it."""
        options = " ".join(f"{name}={getattr(v, 'name', v)}" for name, v in self.options.items())
        return f"{self.name}{{{options}}}" if options else self.name

    def __call__(self, module: ModuleOp) -> None:
        if self.is_sequence:
            run_passes(module, self.steps)
        else:
            self.function(module, **self.options)


def define_pass(name: str, rules: RuleSet | None = None) -> Callable[[Callable[..., None]], Pass]:
    """Makes a pass of a function that changes its first argument, a module, in place."""
    return lambda function: Pass(name, function, inspect.getdoc(function) or "", rules=rules)


def walk(passes: Iterable[Pass], depth: int = 0) -> Iterator[tuple[Pass, int]]:
    """Each pass and, after it, those that it is made of, with their depth."""
    for step in passes:
        yield step, depth
        yield from walk(step.steps, depth + 1)


def run_passes(module: ModuleOp, passes: Iterable[Pass]) -> None:
    observers = active_observers.get()
    with paused_garbage_collection():
        for step in passes:
            with watching():
                for observer in observers:
                    observer.before_pass(str(step), module)
            step(module)
            with watching():
                for observer in reversed(observers):
                    observer.after_pass(str(step), module)


def parse_pipeline(text: str, lookup: Callable[[str], Pass]) -> list[Pass]:
    """The passes of a text such as `canonicalize,decompose{ops=gelu,silu target=qnn}`.

    MLIR's nesting, as in `builtin.module(func.func(cse))`, is accepted. It changes nothing, since
    every pass runs on all the functions of the module.
    """
    passes, position, text = [], 0, _without_nesting(text).strip()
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


def names_in(text: str) -> set[str]:
    """The names of the passes in a pipeline's text."""
    return {match[1] for match in _STEP.finditer(_without_nesting(text))}


def _without_nesting(text: str) -> str:
    while (unwrapped := _NESTED.sub(r"\1", text)) != text:
        text = unwrapped
    return text


def _parse_option(step: Pass, word: str) -> tuple[str, Any]:
    name, _, text = word.partition("=")
    name = name.replace("-", "_")
    if name not in step.parameters:
        raise unknown_name(f"{step.name} option", name, step.parameters)
    try:
        return name, _OPTION_TYPES.get(step.parameters[name].annotation, str)(text or "true")
    except (ValueError, KeyError):
        raise CompileError(f"'{text}' is not a value for {step.name} option '{name}'") from None
