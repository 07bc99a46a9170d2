"""Every distinct RMSNorm and hand-written LayerNorm class in `transformers` becomes one op."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest
import torch
import transformers
from torch.utils._pytree import tree_leaves

from tests.support import canonical, op_counts

WIDTH = 8
NORMS = ("nn.rms_norm", "nn.layer_norm", "nn.group_norm")
STEPS = ("nn.mean", "nn.sum", "nn.rsqrt", "nn.sqrt", "nn.pow")
CLASS = re.compile(
    r"^class (\w*(?:RMSNorm\w*|LayerNorm\w{0,2}))\(.*?(?=^\S|\Z)", re.MULTILINE | re.DOTALL
)
TAKES_A_ROOT = re.compile(r"sqrt\(|-0\.5|rms_norm\(")


def distinct_classes():
    """One class for each way that a norm is written out, told apart by its methods' code."""
    found = {}
    for path in sorted(Path(transformers.__file__).parent.glob("models/*/modeling_*.py")):
        for match in CLASS.finditer(path.read_text(encoding="utf-8")):
            if TAKES_A_ROOT.search(match[0]):
                code = tuple(
                    ast.dump(statement)
                    for method in ast.parse(match[0]).body[0].body
                    if isinstance(method, ast.FunctionDef)
                    and method.name not in ("__init__", "extra_repr")
                    for statement in method.body
                    if not isinstance(statement, ast.Expr)
                )
                found.setdefault(code, f"{path.parent.name}.{path.stem}.{match[1]}")
    return list(found.values())


class Config:
    def __getattr__(self, name):
        return 1e-5 if "eps" in name else WIDTH


def build(name, dtype):
    module, _, class_name = f"transformers.models.{name}".rpartition(".")
    cls = getattr(importlib.import_module(module), class_name)

    def required(function):
        parameters = list(inspect.signature(function).parameters.values())[1:]
        named = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        return [p for p in named if p.default is p.empty or p.name in ("hidden_size", "gate")]

    settings = {"config": Config(), "group_size": WIDTH // 2}
    names = [p.name for p in required(cls.__init__)]
    norm = cls(**{name: settings.get(name, getattr(Config(), name)) for name in names})
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter, 1, 0.3)
    inputs = [torch.randn(WIDTH, WIDTH, WIDTH).to(dtype) for _ in required(cls.forward)]
    return norm.eval().to(dtype), inputs


def assert_fuses(name, dtype, form):
    decibels = {torch.float32: 90, torch.float16: 55, torch.bfloat16: 38}[dtype]
    norm, inputs = build(name, dtype)
    counts = op_counts(canonical(norm, inputs, form, decibels))
    if tree_leaves(norm(*inputs))[0].shape[-1] == 1:
        # It gives only the factor, which its caller applies to another tensor: no norm to fuse.
        assert not any(counts[name] for name in NORMS), counts
        return
    assert sum(counts[name] for name in NORMS) == 1, counts
    assert not any(counts[name] for name in STEPS), counts


CLASSES = distinct_classes()


def test_the_search_finds_the_classes():
    assert len(CLASSES) >= 16


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", CLASSES)
def test_as_exported(name, dtype):
    assert_fuses(name, dtype, "exported")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["exported", "edge"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", CLASSES)
def test_every_form_and_dtype(name, dtype, form):
    assert_fuses(name, dtype, form)
