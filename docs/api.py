"""The reference of the Python API for authors of rules, ops, passes and targets.

It reads the source, since the docstrings of attributes do not exist at run time.
"""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from typing import Any

from docs.markdown import code, table, text

# For each section: the modules to import from, and their names. A class lists its members, unless
# all its public ones are meant. What stands here is promised to keep working.
SECTIONS = {
    "Rules and patterns": {
        "lowering.rules": """rule require captures either named shared siblings any_op
            RuleSet(of,rule,guarded)""",
    },
    "Values and ops": {
        "dialects.ir": "Value TensorOp(kind,inputs,outputs,output,attrs,source,signature)",
        "dialects.function": """all_ops functions methods function_named verify
            Function(create,name,is_private,inputs,outputs,set_outputs,ops)""",
    },
    "Building IR": {
        "dialects.nn": "const",
        "dialects.builder": "rebuild Builder(__init__,move_to,at)",
    },
    "Types and constants": {
        "dialects.types": """tensor finite_range
            TensorType(shape,dtype,quant,rank,size,storage,with_shape,with_quant)
            Quantization(of,storage,scale,zero_point,per_tensor,axes,quantize,dequantize)""",
        "dialects.constants": "Constant(__init__,array,splat,number,repeats)",
    },
    "Defining ops": {
        "frontend.table": "imports",
        "dialects.kinds": """define_op declare_op declare_constant
            OpKind(infer,check,reference,changes_nothing,commutative,elementwise,moves_data,is_view,
            folds,has_effect,results)""",
    },
    "Type rules": {
        "dialects.nn.shapes": "broadcasting broadcast_shapes common_dtype check_axes resized",
        "dialects.errors": "check",
    },
    "Passes": {
        "lowering.engine": "apply_rules",
        "driver.pipeline": "run_pipeline",
        "lowering.passes": "define_pass Pass(of_rules,sequence,with_options)",
    },
    "Targets": {
        "lowering.conversion": "lower",
        "driver.registry": "find_target",
        "targets.base": """Target(name,rules,suffixes,precision,backend,lowering_passes,emit,
            alternatives,repairs,estimate) Binary(serialize,load,figures,estimate)
            Runner(input_types,run)""",
    },
    "Running, testing and watching": {
        "dialects.text.parser": "parse_module",
        "dialects.text.printer": "print_module",
        "dialects.interpreter": "interpret",
        "workbench.testing": "check_rule Case(input,constant,shape,size,dtype,number,choose)",
        "lowering.observers": "observing Observer Firing",
    },
    "Errors": {"dialects.errors": "CompileError(__init__) Location(module,others)"},
}


def page() -> Iterator[str]:
    yield "# Python API for authors\n"
    yield "What rules, ops, passes and targets are written with. [Extending fxdsl](../extending.md)"
    yield "shows them at work, and [Python](../python.md) has `fxdsl.compile` and its results."
    for title, modules in SECTIONS.items():
        yield f"\n## {title}"
        listed = [
            (module.__name__, getattr(module, name), re.findall(r"\w+", members))
            for path, names in modules.items()
            for module in [import_module(f"fxdsl.{path}")]
            for name, members in re.findall(r"(\w+)(\([^)]*\))?", names)
        ]
        functions = [(path, item) for path, item, _ in listed if not isinstance(item, type)]
        rows = [(*_function_row(_definition(item)), code([path])) for path, item in functions]
        yield from table(("Function", "What it does", "From"), rows) if rows else ()
        for path, cls, members in (entry for entry in listed if isinstance(entry[1], type)):
            yield from _class(path, _definition(cls), members)


def _class(path: str, cls: ast.ClassDef, members: list[str]) -> Iterator[str]:
    yield f"\n### {cls.name}\n"
    yield f"From `{path}`. {text(ast.get_docstring(cls) or '')}".rstrip()
    rows = dict(_member_rows(cls))
    shown = members or [name for name in rows if name[0] != "_"]
    yield from table(("Member", "What it is"), (rows[name] for name in shown))


def _definition(item: Any) -> Any:
    item = inspect.unwrap(item)
    tree = ast.parse(inspect.getsource(sys.modules[item.__module__]))
    return next(node for node in tree.body if getattr(node, "name", "") == item.__name__)


def _member_rows(cls: ast.ClassDef) -> Iterator[tuple[str, tuple[str, str]]]:
    for node, following in pairwise([*cls.body, None]):
        match node:
            case ast.FunctionDef(name=name) if not _is_decorated(node, ".setter"):
                yield name, _function_row(node, cls.name if name == "__init__" else name)
            case ast.AnnAssign(target=ast.Name(id=name)):
                string = following.value if isinstance(following, ast.Expr) else None
                doc = str(string.value) if isinstance(string, ast.Constant) else ""
                yield name, (code([f"{name}: {_annotation(node.annotation)}"]), text(doc))


def _function_row(function: ast.FunctionDef, name: str = "") -> tuple[str, str]:
    """The parameters are shown without their annotations, which would bury them."""
    result, arguments = _annotation(function.returns), function.args
    if _is_decorated(function, "property"):
        head = f"{function.name}: {result}"
    else:
        for argument in (node for node in ast.walk(arguments) if isinstance(node, ast.arg)):
            argument.annotation = None
        arguments.args = [a for a in arguments.args if a.arg not in ("self", "cls")]
        is_plain = result not in ("None", "Any") and "Callable" not in result
        head = f"{name or function.name}({ast.unparse(arguments)})" + f" -> {result}" * is_plain
    return code([head]), text(ast.get_docstring(function) or "")


def _annotation(node: ast.expr | None) -> str:
    return ast.unparse(node).replace("'", "") if node else "Any"


def _is_decorated(function: ast.FunctionDef, ending: str) -> bool:
    return any(ast.unparse(decorator).endswith(ending) for decorator in function.decorator_list)
