"""Values, ops and op definitions: what all our dialects are made of."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, cast

from xdsl.ir import BlockArgument, Operation, OpResult, OpTraits, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import OpTrait

from fxdsl.dialects.attributes import (
    ATTRIBUTE_TYPES,
    LocationAttr,
    Properties,
    from_attribute,
    location_of,
    our_type,
)
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import InvalidOp, Location, check
from fxdsl.dialects.literals import format_dense, format_location, format_value, inline_data, quote
from fxdsl.dialects.types import FLOATS, Array, DType, Quantization, Shape, TensorType, tensor
from fxdsl.dialects.xdsl_internals import FastOperation, FastValue, shortcut, type_shortcut

KINDS: dict[str, "OpKind"] = {}
"""Every op defined so far, by its full name."""


def _operator(name: str, swap: bool = False) -> Any:
    def apply(*operands: Any) -> Any:
        return KINDS[name](*(operands[::-1] if swap else operands))

    return apply


class Arithmetic:
    """Python's operators as `nn` ops, for values and for patterns alike."""

    __add__, __radd__ = _operator("nn.add"), _operator("nn.add", swap=True)
    __sub__, __rsub__ = _operator("nn.sub"), _operator("nn.sub", swap=True)
    __mul__, __rmul__ = _operator("nn.mul"), _operator("nn.mul", swap=True)
    __truediv__, __rtruediv__ = _operator("nn.div"), _operator("nn.div", swap=True)
    __gt__, __lt__ = _operator("nn.greater"), _operator("nn.greater", swap=True)
    __ge__, __le__ = _operator("nn.greater_equal"), _operator("nn.greater_equal", swap=True)
    __and__, __or__, __invert__ = _operator("nn.and"), _operator("nn.or"), _operator("nn.not")
    __pow__, __matmul__, __neg__ = _operator("nn.pow"), _operator("nn.matmul"), _operator("nn.neg")
    __array_ufunc__ = None  # so that `array * value` comes here and not to NumPy


class Value(Arithmetic, FastValue[TensorType]):
    """A tensor in the IR. `kind`, `inputs` and `attrs` are those of the op that makes it."""

    kind: "OpKind | None" = None
    """None for a function's argument."""

    shape: Shape = type_shortcut("shape")
    """Its sizes. A symbolic one is a `Dim`, which does integer arithmetic."""
    dtype: DType = type_shortcut("dtype")
    """Where it is quantized, the float type that it stands for."""
    quant: Quantization | None = type_shortcut("quant")
    """Its scale and zero point, or None if it is not quantized."""
    rank: int = type_shortcut("rank")
    size: int = type_shortcut("size")
    producer: "TensorOp" = shortcut("op")
    """The op that makes this value, which must not be a function argument."""
    inputs: tuple["Value", ...] = shortcut("op.inputs")
    """The operands of the op that makes it."""
    attrs: Mapping[str, Any] = shortcut("op.attrs")
    """The attributes of the op that makes it, by name."""

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def users(self) -> list[Operation]:
        """The ops that take it, once for each use. The function's return is among them."""
        return [use.operation for use in self.uses]

    @property
    def constant(self) -> Constant | None:
        """Its data, or None if no constant op makes it."""
        return self.attrs["value"] if self.kind is not None and self.kind.is_constant else None

    @property
    def array(self) -> Array:
        """The stored data of a constant."""
        return self.attrs["value"].array

    @property
    def scalar(self) -> float | None:
        """The number that fills this value, if it is an unquantized constant of one number."""
        constant = self.constant
        return None if constant is None or self.quant is not None else constant.number


class Result(OpResult[TensorType], Value):
    """A value that an op makes."""


class Argument(BlockArgument[TensorType], Value):
    """A function's input."""


def as_value(value: SSAValue) -> None:
    """Turns a plain result or argument, as xDSL's parser and rewriter make them, into ours."""
    if isinstance(value, BlockArgument):
        value.__class__ = Argument
    elif isinstance(value, OpResult) and isinstance(value.op, TensorOp):
        value.__class__, cast(Value, value).kind = Result, value.op.kind
    else:
        return
    cast(Value, value).set_type(our_type(value.type))


def attrs_key(attrs: Mapping[str, Any]) -> Hashable:
    """0.0 equals -0.0 and NaN equals nothing, so floats compare by their text."""
    return tuple([repr(v) if type(v) is float else v for v in attrs.values()]) if attrs else ()


class TensorOp(FastOperation):
    """An op on tensors. `kind` holds its definition; each kind has its own subclass."""

    kind: ClassVar["OpKind"]
    """Its definition, such as `nn.add`."""
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    """The attributes of its definition, as Python values. `properties` shows them to xDSL."""

    def __init__(
        self,
        operands: Sequence[SSAValue],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
        location: Any,
    ) -> None:
        results = [Result(type_, self, index) for index, type_ in enumerate(types)]
        for result in results:
            result.kind = self.kind
        self.connect(operands, results)
        self.attrs = attrs
        self.attributes = {}
        self.location = location

    @classmethod
    def create(cls, **fields: Any) -> Self:  # pyright: ignore[reportIncompatibleMethodOverride]
        """xDSL's generic constructor, which cloning and PDL go through."""
        properties, others = fields.get("properties", {}), dict(fields.get("attributes", {}))
        types = fields.get("result_types", ())
        if isinstance(properties, Properties) and properties.owner.kind is cls.kind:
            attrs = dict(properties.owner.attrs)
        else:
            # PDL gives all as attributes, since only IRDL tells it which are properties.
            inherent = (others.keys() & cls.kind.attributes) - properties.keys()
            attrs = cls.kind.from_properties({n: others.pop(n) for n in inherent} | {**properties})
            types = [our_type(type_) for type_ in types]
        location = fields.get("location") or LocationAttr(Location())
        op = cls((), types, attrs, location)
        op.attributes = others
        if operands := fields.get("operands"):
            op.operands = operands
        return op

    def adopt(self, value: SSAValue) -> None:
        if type(value) in (OpResult, BlockArgument):
            as_value(value)

    @property
    def properties(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        """`attrs` as xDSL's attributes. Writing to it changes the op."""
        return Properties(self)

    @properties.setter
    def properties(self, properties: Mapping[str, Any]) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self.attrs = self.kind.from_properties(properties)

    @property
    def output(self) -> Value:
        """The first result."""
        return self.outputs[0]

    @property
    def source(self) -> Location:
        """Its location or, for an op without one, that of a neighbour."""
        if any(own := location_of(self)):
            return own
        producers = [v.op for v in self.inputs[:1] if isinstance(v, Result)]
        users = [use.operation for value in self.outputs[:1] for use in value.uses]
        return next(filter(any, map(location_of, (*producers, *users))), own)

    @property
    def is_quantized(self) -> bool:
        for value in (*self.inputs, *self.outputs):  # noqa: SIM110  (a generator is twice as slow)
            if value.quant is not None:
                return True
        return False

    @property
    def signature(self) -> str:
        """The op's name and types, for messages."""
        inputs, outputs = (
            ", ".join(str(value.type) for value in values) for values in (self.inputs, self.outputs)
        )
        return f"{self.name}({inputs}) -> {outputs or '()'}"

    def verify(self, verify_nested_ops: bool = True) -> None:
        try:
            self.kind.verify(self)
        except InvalidOp as error:
            raise InvalidOp(f"{self.name}: {error.message}", self.source) from None

    def print(self, printer: Printer) -> None:
        """Prints what follows the op's name: operands, data, attributes, result types, location."""
        for index, operand in enumerate(self.inputs):
            printer.print_string(", " if index else " ")
            printer.print_ssa_value(operand)
        style = printer if isinstance(printer, OpPrinter) else OpPrinter
        parts, entries = [""], []
        for name, value in self.attrs.items():
            if not isinstance(value, Constant):
                if repr(value) != repr(self.kind.attributes[name].default):
                    entries.append(f"{name} = {format_value(value)}")
                continue
            data, type_ = inline_data(value), tensor(value.shape, value.dtype)
            if data is None:
                text = f"weights<{quote(style.name_of(value))}>"
            else:
                text = f"dense<{format_dense(data)}>"
            implied = [tensor(v.shape, v.type.storage) for v in self.outputs[:1]]
            if name == "value" and implied == [type_]:
                parts.append(text)
            else:
                entries.append(f"{name} = {text} : {type_}")
        if entries:
            parts.append(f"{{{', '.join(entries)}}}")
        printer.print_string(" ".join(parts))
        printer.print_op_attributes(self.attributes, print_keyword=True)
        if self.outputs:
            printer.print_string(" : " + ", ".join(str(result.type) for result in self.outputs))
        if style.locations and any(location := location_of(self)):
            printer.print_string(f" {format_location(location)}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if (parse_tensor_op := getattr(parser, "parse_tensor_op", None)) is None:
            parser.raise_error(f"read {cls.name} with fxdsl's parse_module, or in the generic form")
        return parse_tensor_op(cls.kind)


class OpPrinter(Printer):
    """The choices that an op leaves to its printer. xDSL's own printer gets these defaults."""

    locations = False

    @staticmethod
    def name_of(constant: Constant, /) -> str:
        return constant.name


@dataclass(eq=False, repr=False)
class OpKind(ABC):
    """The definition of an op. Call it to build one, or with captures to write a pattern."""

    name: str
    signature: inspect.Signature
    """Positional parameters are operands; keyword-only ones are attributes."""
    doc: str = ""
    infer: Callable[..., TensorType | Sequence[TensorType]] | None = None
    """Checks operands and attributes, and gives the result types. Without it, pass `out=`."""
    check: Callable[[TensorOp], None] | None = None
    """Checks a whole op, results included."""
    reference: Callable[..., Any] | None = None
    """The reference implementation, on NumPy arrays. It returns a tuple for several results."""
    changes_nothing: Callable[..., bool] | None = None
    """Whether, with these operands and attributes, the result is the first operand."""
    commutative: bool = False
    """Its two operands may change places, so a pattern tries both orders."""
    elementwise: bool = False
    """Operands broadcast, and each element of the result depends on theirs alone."""
    moves_data: bool = False
    """The result holds elements of the operands, so it works on stored quantized values too."""
    is_view: bool = False
    """The reference implementation copies nothing when its operand is contiguous."""
    folds: bool = True
    """On constants, the op becomes a constant."""
    is_constant: bool = False
    has_effect: bool = False
    """It is never merged with an equal op, nor removed for having no user."""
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
        traits = OpTraits(lambda: tuple(self.traits()))
        members = {"name": self.name, "kind": self, "traits": traits, "__doc__": self.doc}
        self.op_class = type(self.name, (TensorOp,), members)
        KINDS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    @abstractmethod
    def __call__(self, *operands: Any, **attrs: Any) -> Value:
        """Builds the op and gives its result, or a tuple if it has several.

        A number or array becomes a constant of the other operands' dtype, and None is an absent
        operand. See `results` for `out=` and `quant=`.
        """

    @abstractmethod
    def results(
        self,
        *operands: Any,
        out: TensorType | Sequence[TensorType] | None = None,
        quant: Quantization | None = None,
        **attrs: Any,
    ) -> Sequence[Value]:
        """Builds the op. `out` gives the result types; `quant` quantizes the inferred one."""

    @abstractmethod
    def traits(self) -> Sequence[OpTrait]:
        """What xDSL's own passes need to know of the op."""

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

    def from_properties(self, properties: Mapping[str, Any]) -> dict[str, Any]:
        """`complete`, from xDSL's attributes."""
        types = {name: parameter.annotation for name, parameter in self.attributes.items()}
        return self.complete({n: from_attribute(a, types.get(n)) for n, a in properties.items()})

    def result_types(
        self, operands: Sequence[Value], attrs: Mapping[str, Any]
    ) -> tuple[TensorType, ...]:
        if self.infer is None:
            raise InvalidOp("its result type cannot be inferred: pass out=")
        return as_types(self.infer(*operands, **attrs))

    def verify(self, op: TensorOp) -> None:
        self.check_arity(op.inputs)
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

    def check_arity(self, operands: Sequence[Value]) -> None:
        too_many = not self.is_variadic and len(operands) > len(self.operand_names)
        if too_many or len(operands) < self.least_operands:
            names = ", ".join(self.operand_names)
            raise InvalidOp(f"it takes the operands ({names}), but has {len(operands)}")


def as_types(types: TensorType | Iterable[TensorType]) -> tuple[TensorType, ...]:
    return (types,) if isinstance(types, TensorType) else tuple(types)
