"""Symbolic dimensions. A `Dim` does integer arithmetic, so type rules need not know of it."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError

MAX_DIM_TEXT, MAX_DIM_TERMS = 200, 32
"""A larger formula is refused: multiplying out its brackets could take any time."""


class UnknownSize(CompileError):
    """A symbolic dimension stands where a number is needed. In a rule, it means "no match"."""

    def __init__(self, *dims: "Dim") -> None:
        names = sorted({name for dim in dims for name in dim.names})
        given = ", ".join(f'"{name}": N' for name in names)
        super().__init__(
            f"the size of the dynamic dimension {' and '.join(map(repr, names))} is needed: "
            f"import with sizes={{{given}}}, or {' '.join(f'--size {name}=N' for name in names)}"
        )


def as_size(size: Any) -> Any:
    """`size` as an `int`, unless it is a `Dim`."""
    return size if type(size) is Dim else operator.index(size)


def require_static(module: ModuleOp) -> None:
    """Refuses a module with symbolic dimensions, which no target can take."""
    inputs = (x for function in module.ops for x in function.regions[0].block.args)
    if dims := [size for x in inputs for size in x.type.shape if isinstance(size, Dim)]:  # pyright: ignore
        raise UnknownSize(*dims)


def _sympy() -> Any:
    import sympy  # slow to import, and static models never need it

    return sympy


def _binary(apply: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def forward(a: Any, b: Any) -> Any:
        if any(isinstance(x, float) for x in (a, b)):
            raise UnknownSize(*(x for x in (a, b) if isinstance(x, Dim)))
        if not all(isinstance(x, Dim | int | np.integer) for x in (a, b)):
            return NotImplemented
        return Dim.of(apply(_expression(a), _expression(b)))

    return forward, lambda a, b: forward(b, a)


def _expression(size: Any) -> Any:
    return size.expression if isinstance(size, Dim) else _sympy().Integer(size)


def _floor_divide(a: Any, b: Any) -> Any:
    """In one form for all equal quotients that windows and slices give, so that they compare."""
    sympy = _sympy()
    if b == 0:
        raise ZeroDivisionError
    if not (b.is_Integer and b > 0):
        return sympy.floor(sympy.cancel(a / b))
    inner = next((t for t in sympy.Add.make_args(a) if isinstance(t, sympy.floor)), None)
    quotient = sympy.expand((a if inner is None else a - inner + inner.args[0]) / b)
    constant, rest = quotient.as_coeff_Add()
    return sympy.floor(rest + constant % 1) + sympy.floor(constant)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[["Dim", Any], bool]:
    def decide(self: "Dim", other: Any) -> bool:
        answer = compare(_expression(self - other), 0)
        if not answer.is_Atom:
            raise UnknownSize(self - other)
        return bool(answer)

    return decide


class Dim:
    """A size that depends on named dimensions, each of which is at least one.

    Two are equal if their formulas are. An order that holds for some sizes only raises
    `UnknownSize`, as does any use as a plain number.
    """

    __slots__ = ("expression",)

    def __init__(self, expression: Any) -> None:
        self.expression = expression

    @classmethod
    def named(cls, name: str) -> Any:
        return cls(_sympy().Symbol(name, integer=True, positive=True))

    @classmethod
    def of(cls, expression: Any) -> Any:
        """A SymPy expression as a `Dim`, or as an `int` if it is a number."""
        expression = _sympy().expand(expression)
        if len(expression.args) > MAX_DIM_TERMS:
            raise CompileError(f"a dimension's formula can have at most {MAX_DIM_TERMS} terms")
        return int(expression) if expression.is_Integer else cls(expression)

    @property
    def names(self) -> set[str]:
        return {symbol.name for symbol in self.expression.free_symbols}

    @property
    def formula(self) -> str:
        """What `parse_dim` reads."""
        return _format(self.expression)

    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __floordiv__, __rfloordiv__ = _binary(_floor_divide)
    __mod__, __rmod__ = _binary(lambda a, b: a - b * _floor_divide(a, b))
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return self * -1

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def _as_number(self, *_: object) -> NoReturn:
        raise UnknownSize(self)

    __index__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __array__ = _as_number

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.expression == other.expression

    def __hash__(self) -> int:
        return hash(self.expression)

    def __repr__(self) -> str:
        return f"{{{self.formula}}}"


def _extreme(name: str) -> Callable[..., Any]:
    return lambda *sizes: Dim.of(getattr(_sympy(), name)(*map(_expression, sizes)))


largest, smallest = _extreme("Max"), _extreme("Min")


def _format(expression: Any) -> str:
    """Python's syntax, but for `//`, which begins a comment in the IR."""
    if expression.is_Add:
        return " + ".join(map(_format, expression.as_ordered_terms())).replace("+ -", "- ")
    if expression.is_Mul or expression.is_Pow:
        powers = (factor.as_base_exp() for factor in expression.as_ordered_factors())
        return "*".join(_format(base) for base, count in powers for _ in range(count))
    if expression.is_Atom:
        return str(expression)
    if isinstance(expression, _sympy().floor):
        parts = map(_sympy().expand, expression.args[0].as_numer_denom())
        return f"floordiv({', '.join(map(_format, parts))})"
    return f"{type(expression).__name__.lower()}({', '.join(map(_format, expression.args))})"


_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.USub: operator.neg},
}
_FUNCTIONS: Mapping[str, Any] = {"floordiv": operator.floordiv, "max": largest, "min": smallest}


def evaluate_formula(
    formula: ast.expr, leaf: Callable[[ast.expr], Any], functions: Mapping[str, Any] = _FUNCTIONS
) -> Any:
    """The value of integer arithmetic, with `leaf` giving that of anything else."""
    match formula:
        case ast.Constant(int(number)):
            return int(number)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            apply, operands = _OPERATORS[type(op)], (left, right)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            apply, operands = _OPERATORS[type(op)], (operand,)
        case ast.Call(ast.Name(name), [_, _, *_] as operands, []) if name in functions:
            apply = functions[name]
        case _:
            return leaf(formula)
    return apply(*(evaluate_formula(operand, leaf, functions) for operand in operands))


@lru_cache(maxsize=1024)
def parse_dim(text: str) -> Any:
    """The size that stands between braces in the IR, such as `2*batch + 1`."""

    def symbol(formula: Any) -> Any:
        return Dim.named(formula.id)

    if len(text) > MAX_DIM_TEXT:
        raise CompileError(f"a dimension's formula can have at most {MAX_DIM_TEXT} characters")
    try:
        return evaluate_formula(ast.parse(text.strip(), mode="eval").body, symbol)
    except (SyntaxError, AttributeError, TypeError, ValueError, ZeroDivisionError):
        expected = "names and integers joined by +, -, *, floordiv, min and max"
        raise CompileError(f"a dimension is made of {expected}") from None
