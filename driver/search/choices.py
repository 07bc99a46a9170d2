"""A compile's choices as users keep them, and the passes that apply alternatives by hand."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.files import file_errors
from fxdsl.dialects.function import all_ops
from fxdsl.driver.registry import find_target
from fxdsl.lowering.alternatives import apply_choices, site_of
from fxdsl.lowering.passes import define_pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices
from fxdsl.proof.repairs import repairs
from fxdsl.targets.base import Target


def alternatives_of(target: Target) -> RuleSet:
    """All that a choice may name, in the order in which self-repair tries them."""
    return RuleSet.of("alternatives", repairs(target.repairs()), target.alternatives())


def read_choices(given: Any) -> Mapping[str, Choices]:
    """`artifact.choices`, or the path of the .json file that it was saved in."""
    if isinstance(given, str | os.PathLike):
        try:
            with file_errors("read", given):
                given = json.loads(Path(given).read_bytes())
        except ValueError as error:
            raise CompileError(f"{given} is not a file of choices: {error}") from None
    sections = given if isinstance(given, Mapping) else {} if given is None else {"": given}
    for name, section in sections.items():
        options = section.values() if isinstance(section, Mapping) else [None]
        if name not in ("lowering", "precision") or not all(isinstance(o, str) for o in options):
            raise CompileError("choices must be those of an artifact: 'lowering' and 'precision'")
    return sections


@define_pass("apply-choices")
def APPLY_CHOICES(module: ModuleOp, choices: str, target: str = "tosa") -> None:
    """Applies the repairs and tuned lowerings in a saved .json file to legal `nn`."""
    chosen = read_choices(choices).get("lowering", {})
    apply_choices(module, alternatives_of(find_target(target)), chosen)


@define_pass("apply-alternative")
def APPLY_ALTERNATIVE(module: ModuleOp, name: str, target: str = "tosa") -> None:
    """Applies one repair or tuning alternative, once, to each op that it takes."""
    everywhere = {site_of(op): name for op in all_ops(module) if not op.kind.is_constant}
    apply_choices(module, alternatives_of(find_target(target)), everywhere)
