"""Making the JSON of a `.pt2` file safe to hand to PyTorch.

PyTorch evaluates the file's size formulas and guards, imports the modules that its pytrees name,
calls whatever its nodes name, and pastes its names into Python source.
"""

import ast
import json
import re
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch

from fxdsl.dialects.errors import CompileError
from fxdsl.frontend.serde import size_functions
from fxdsl.frontend.torch_internals import HigherOrderOperator, OpOverload, pytree, schema_of

_OP_LIBRARIES = {
    "fxdsl": "fxdsl.frontend.ops",
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torchao": "torchao.quantization.quant_primitives",
    "dim_order_ops": "executorch.exir.passes.dim_order_ops_registry",
    "transformers": "transformers.integrations.moe",
}
_SYMPY_NAMES = frozenset(
    """Symbol Integer Float Rational Add Mul Pow Max Min Abs floor ceiling And Or Not Equality
    Unequality LessThan GreaterThan StrictLessThan StrictGreaterThan Piecewise ExprCondPair true
    false oo FloorDiv CleanDiv CeilDiv Mod PythonMod ModularIndexing Where CeilToInt FloorToInt
    TruncToInt RoundToInt RoundDecimal TruncToFloat ToFloat LShift RShift PowByNatural FloatPow
    FloatTrueDiv IntTrueDiv Identity IsNonOverlappingAndDenseIndicator""".split()  # noqa: SIM905
)
_GUARD_NAMES = frozenset(
    {"L", "min", "max", "math", "floor", "ceil", "trunc", "size", "stride", "storage_offset"}
)
_ARITHMETIC = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Subscript, ast.Load, ast.BinOp, ast.operator),
    *(ast.UnaryOp, ast.unaryop, ast.BoolOp, ast.boolop, ast.Compare, ast.cmpop),
)
_WORD = re.compile(r"[a-z]{1,4}\d{1,6}|-?[\d.]+(e[-+]?\d+)?")
"""The only strings in a size formula, which SymPy may evaluate in turn: symbols and numbers."""

_KEYED_BY_USERS = ("_values", "range_constraints", "namedtuple_fields", "as_string_to_argument")
_ENDS_A_STRING = re.compile(r"""['"\\\x00-\x1f]""")


def screened(item: Any, key: str = "") -> Any:
    """The same description, less what is not needed. `key` is the field that holds `item`."""
    if key == "metadata":
        return {name: item[name] for name in ("stack_trace", "nn_module_stack") if name in item}
    if key == "guards_code":
        return [guard for guard in item if _is_formula(guard, _GUARD_NAMES, re.compile(r"\w+"))]
    if key in ("device", "as_device") and item["type"] != "meta":
        return {"type": "cpu", "index": None}
    if key == "nodes":
        return [_node(node) for node in item]
    if isinstance(item, dict):
        is_record = not key.endswith(_KEYED_BY_USERS)
        return {_text(k): screened(value, k if is_record else "") for k, value in item.items()}
    if isinstance(item, list):
        return [screened(value, key) for value in item]
    return _string(item, key) if isinstance(item, str) else item


def _node(node: dict[str, Any]) -> dict[str, Any]:
    # An op's string arguments reach Python source only through repr, so they may hold anything.
    inputs = [
        screened({**x, "arg": None}) | {"arg": x["arg"]}
        if [*x["arg"]] == ["as_string"]
        else screened(x)
        for x in node["inputs"]
    ]
    return screened({**node, "inputs": []}) | {"inputs": inputs}


def _string(text: str, key: str) -> str:
    if key in ("in_spec", "out_spec"):
        protocol, tree = json.loads(text)
        return json.dumps([protocol, _tree(tree)])
    if key == "expr_str":
        _require(_is_formula(text, _SYMPY_NAMES, _WORD), "a size formula", text)
        return text
    if key in ("target", "as_operator"):
        _check_op(text)
    elif key in ("name", "as_name", "forward_arg_names", "user_input_name"):
        _require(not text or text.isidentifier(), "a name", text)
    return _text(text)


def _text(text: str) -> str:
    _require(not _ENDS_A_STRING.search(text), "a name", text)
    return text


def _require(condition: object, what: str, text: str) -> None:
    if not condition:
        raise CompileError(f"{text[:80]!r} is not {what}, and PyTorch could run it as code")


def _is_formula(text: str, names: frozenset[str], strings: re.Pattern[str]) -> bool:
    def is_plain(node: ast.AST) -> bool:
        match node:
            case ast.Name(name) if _WORD.fullmatch(name):
                return True
            case ast.Name(name) | ast.Attribute(_, name):
                return name in names
            case ast.Constant(value):
                return isinstance(value, int | float) or bool(strings.fullmatch(str(value)))
        return isinstance(node, _ARITHMETIC)

    if not re.fullmatch(r"[\w ()\[\]'.,+\-*/%<>=!&|]*", text, re.ASCII):
        return False
    try:
        return all(map(is_plain, ast.walk(ast.parse(text, mode="eval"))))
    except SyntaxError:
        return False


def _check_op(name: str) -> None:
    if (match := re.fullmatch(r"torch\.ops\.((\w+)\.\w+(\.\w+)?)", name)) is None:
        _require(name in size_functions(), "an op", name)
        return
    if match[2] in _OP_LIBRARIES:
        with suppress(ImportError):
            import_module(_OP_LIBRARIES[match[2]])
    try:
        op = attrgetter(match[1])(torch.ops)
    except AttributeError:
        advice = "import the module that defines it before loading the file"
        raise CompileError(f"the op {match[1]} is not registered: {advice}") from None
    _require(isinstance(op, OpOverload | HigherOrderOperator), "an op", name)
    if isinstance(op, OpOverload) and any(a.name == "filename" for a in schema_of(op).arguments):
        raise CompileError(f"{op} would open a file")


def _tree(tree: dict[str, Any]) -> dict[str, Any]:
    """A container that would take an import to rebuild becomes a tuple of the same leaves."""
    kind, context = tree["type"], tree["context"]
    children = [_tree(child) for child in tree["children_spec"]]
    if kind is not None and not _needs_no_import(kind, context):
        kind, context = "builtins.tuple", "null"
    return {"type": kind, "context": context, "children_spec": children}


def _needs_no_import(kind: str, context: Any) -> bool:
    if kind == "collections.namedtuple":
        return context in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
    if kind not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE or not isinstance(context, str):
        return False
    return _is_plain(json.loads(context))


def _is_plain(context: Any) -> bool:
    if isinstance(context, list):
        return all(map(_is_plain, context))
    # An object would be an enum, which names its module.
    return not isinstance(context, dict) and not _ENDS_A_STRING.search(str(context))
