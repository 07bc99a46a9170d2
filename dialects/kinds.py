"""Defining ops. One `OpKind` holds an op's signature, type rule and meaning, and builds it."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.ir import OpTraits
from xdsl.traits import Pure

from fxdsl.dialects.builder import current_builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import InvalidOp, check
from fxdsl.dialects.ir import KINDS, TensorOp, Value
from fxdsl.dialects.patterns import OpPattern, Pattern
from fxdsl.dialects.symbols import as_size
from fxdsl.dialects.types import DTYPE_NAMES, DTYPES, DType, Quantization, Shape, TensorType

Operand = Value | Pattern | float | np.ndarray | None
"""A number or array becomes a constant of the other operands' dtype; None is an absent operand."""


def _exactly(*expected: type) -> Callable[[Any], Any]:
    def accept(value: Any) -> Any:
        if not isinstance(value, expected):
            raise TypeError
        return value

    return accept


def _dtype(value: Any) -> DType:
    return DTYPES[value if isinstance(value, str) else DTYPE_NAMES[np.dtype(value)]]


ATTRIBUTE_TYPES: dict[Any, tuple[str, Callable[[Any], Any]]] = {
    int: ("an integer", as_size),
    float: ("a number", lambda value: float(_exactly(float, int, np.generic)(value))),
    bool: ("true or false", lambda value: bool(_exactly(bool, np.bool_)(value))),
    str: ("a string", _exactly(str)),
    Shape: ("a list of integers", lambda values: tuple(map(as_size, values))),
    DType: ("an element type", _dtype),
    Constant: ("constant data", _exactly(Constant)),
}
"""The annotations that an attribute may have: how to describe each, and how to normalize it."""


@dataclass(eq=False, repr=False)
class OpKind:
    """The definition of an op. Call it to build one, or with captures to write a pattern."""

    name: str
    signature: inspect.Signature
    """Positional parameters are operands; keyword-only ones are attributes."""
    doc: str = ""
    infer: Callable[..., TensorType | Sequence[TensorType]] | None = None
    """Checks operands and attributes, and gives the result types. Without it, pass `out=`."""
    check: Callable[[TensorOp], None] | None = None
    """Checks a whole op, results included."""
    meaning: Callable[..., Any] | None = None
    """The op on NumPy arrays."""
    changes_nothing: Callable[..., bool] | None = None
    """Whether, with these operands and attributes, the result is the first operand."""
    commutative: bool = False
    elementwise: bool = False
    """Operands broadcast, and each element of the result depends on theirs alone."""
    moves_data: bool = False
    """The result holds elements of the operands, so it works on stored quantized values too."""
    is_view: bool = False
    """The meaning copies nothing when its operand is contiguous."""
    folds: bool = True
    """On constants, the op becomes a constant."""
    is_constant: bool = False
    has_effect: bool = False
    op_class: type[TensorOp] = field(init=False)

    def __post_init__(self) -> None:
        parameters = self.signature.parameters.values()
        self.attributes = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        operands = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self.operand_names = tuple(p.name for p in operands)
        self.is_variadic = any(p.kind is p.VAR_POSITIONAL for p in operands)
        self.least_operands = sum(
            p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in operands
        )
        self.dialect = self.name.partition(".")[0]
        traits = OpTraits(lambda: () if self.has_effect else (Pure(),))
        members = {"name": self.name, "kind": self, "traits": traits, "__doc__": self.doc}
        self.op_class = type(self.name, (TensorOp,), members)
        KINDS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Operand, **attrs: Any) -> Value:
        """Builds the op and gives its first result. See `results` for `out=` and `quant=`."""
        for item in (*operands, *attrs.values()):
            if isinstance(item, Pattern):
                return OpPattern(self, operands, attrs)  # pyright: ignore[reportReturnType]
        return self.results(*operands, **attrs)[0]

    def results(
        self,
        *operands: Operand,
        out: TensorType | Sequence[TensorType] | None = None,
        quant: Quantization | None = None,
        **attrs: Any,
    ) -> Sequence[Value]:
        """Builds the op. `out` gives the result types; `quant` quantizes the inferred one."""
        builder = current_builder()
        values = builder.values(operands)
        try:
            self._check_arity(values)
            complete = self.complete(attrs)
            types = _as_tuple(out) if out is not None else self.result_types(values, complete)
        except InvalidOp as error:
            given = ", ".join(str(value.type) for value in values)
            message = f"{self.name}({given}): {error.message}"
            raise InvalidOp(message, builder.location.data) from None
        if quant is not None:
            types = (types[0].with_quant(quant),)
        return builder.build(self, values, types, complete)

    def complete(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """`attrs` normalized, in the order of the definition, with the defaults filled in."""
        for name in attrs:
            if name not in self.attributes:
                raise InvalidOp(f"there is no attribute '{name}'")
        complete = {}
        for name, parameter in self.attributes.items():
            value = attrs.get(name, parameter.default)
            if value is parameter.empty:
                raise InvalidOp(f"attribute '{name}' is missing")
            description, normalize = ATTRIBUTE_TYPES[parameter.annotation]
            try:
                complete[name] = normalize(value)
            except (TypeError, KeyError, OverflowError):
                raise InvalidOp(f"attribute '{name}' must be {description}") from None
        return complete

    def result_types(
        self, operands: Sequence[Value], attrs: Mapping[str, Any]
    ) -> tuple[TensorType, ...]:
        if self.infer is None:
            raise InvalidOp("its result type cannot be inferred: pass out=")
        return _as_tuple(self.infer(*operands, **attrs))

    def verify(self, op: TensorOp) -> None:
        self._check_arity(op.inputs)
        for value in (*op.inputs, *op.outputs):
            check(isinstance(value.type, TensorType), "operands and results must be tensors")
        if self.infer is not None:
            expected = self.result_types(op.inputs, op.attrs)
            check(len(expected) == len(op.outputs), f"it has {len(expected)} result(s)")
            # Any result may be quantized, so only the shape and the real or stored dtype are fixed.
            for type_, result in zip(expected, op.outputs):
                dtypes = result.dtype, result.type.storage
                if type_.shape != result.shape or type_.dtype not in dtypes:
                    raise InvalidOp(f"the result must be {type_}, not {result.type}")
        if self.check is not None:
            self.check(op)

    def _check_arity(self, operands: Sequence[Value]) -> None:
        too_many = not self.is_variadic and len(operands) > len(self.operand_names)
        if too_many or len(operands) < self.least_operands:
            names = ", ".join(self.operand_names)
            raise InvalidOp(f"it takes the operands ({names}), but has {len(operands)}")


def _as_tuple(types: TensorType | Iterable[TensorType]) -> tuple[TensorType, ...]:
    return (types,) if isinstance(types, TensorType) else tuple(types)


def define_op(
    name: str, infer: Callable[..., Any] | None = None, **traits: Any
) -> Callable[[Callable[..., Any]], OpKind]:
    """Defines an op from its NumPy meaning, whose signature and docstring are the op's own."""

    def define(meaning: Callable[..., Any]) -> OpKind:
        signature = inspect.signature(meaning, eval_str=True)
        doc = inspect.getdoc(meaning) or ""
        return OpKind(name, signature, doc, infer, meaning=meaning, **traits)

    return define


def declare_op(
    name: str, operands: str = "", attrs: Mapping[str, Any] | None = None, **fields: Any
) -> OpKind:
    """Defines an op from a table row: `declare_op("qnn.Conv2d", "x w bias?", {"group": 1})`.

    An operand ends in `?` if optional and `*` if variadic. An attribute is given by its type, or
    by its default value. `fields` are those of `OpKind`.
    """
    parameter = inspect.Parameter
    parameters = [
        parameter(
            word.rstrip("?*"),
            parameter.VAR_POSITIONAL if word.endswith("*") else parameter.POSITIONAL_ONLY,
            default=None if word.endswith("?") else parameter.empty,
        )
        for word in operands.split()
    ]
    for key, spec in (attrs or {}).items():
        if spec in ATTRIBUTE_TYPES:
            parameters.append(parameter(key, parameter.KEYWORD_ONLY, annotation=spec))
        else:
            type_ = Shape if isinstance(spec, tuple) else type(spec)
            parameters.append(
                parameter(key, parameter.KEYWORD_ONLY, default=spec, annotation=type_)
            )
    return OpKind(name, inspect.Signature(parameters), **fields)


def declare_constant(name: str) -> OpKind:
    """Defines a dialect's constant op."""
    doc = "Data that is fixed at compile time."
    return declare_op(name, "", {"value": Constant}, doc=doc, check=check_data, is_constant=True)


def check_data(op: TensorOp) -> None:
    """Checks that an op's `value` attribute has the type of its result."""
    data = op.attrs["value"]
    types = [(result.shape, result.type.storage) for result in op.outputs]
    check(types == [(data.shape, data.dtype)], "the data must have the type of the result")
