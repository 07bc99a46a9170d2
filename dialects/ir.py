"""The xDSL ops and values that all our dialects are made of."""

from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, cast

from xdsl.ir import (
    Attribute,
    BlockArgument,
    BuiltinAttribute,
    Data,
    Operation,
    OpResult,
    SSAValue,
    SSAValues,
    Use,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import InvalidOp, Location
from fxdsl.dialects.text.literals import format_attrs, format_location, parse_attrs
from fxdsl.dialects.types import FLOATS, Array, DType, Quantization, Shape, TensorType

if TYPE_CHECKING:
    from fxdsl.dialects.kinds import OpKind
    from fxdsl.dialects.text.parser import ModuleParser

KINDS: dict[str, "OpKind"] = {}
"""Every op defined so far, by its full name."""


def _operator(name: str, swap: bool = False) -> Any:
    def apply(*operands: Any) -> Any:
        return KINDS[name](*(operands[::-1] if swap else operands))

    return apply


def _shortcut(path: str) -> Any:
    """A read-only property that runs no Python code. Passes read these millions of times."""
    return property(attrgetter(path))


class _Values(SSAValues[Any]):
    __getitem__ = tuple.__getitem__  # pyright: ignore[reportAssignmentType]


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


class Value(Arithmetic, SSAValue[TensorType]):
    """A tensor in the IR. `kind`, `inputs` and `attrs` are those of the op that makes it."""

    kind: "OpKind | None" = None
    __hash__ = object.__hash__  # pyright: ignore[reportAssignmentType]

    shape: Shape = _shortcut("_type.shape")
    dtype: DType = _shortcut("_type.dtype")
    quant: Quantization | None = _shortcut("_type.quant")
    rank: int = _shortcut("_type.rank")
    size: int = _shortcut("_type.size")
    producer: "TensorOp" = _shortcut("op")
    """The op that makes this value, which must not be a function argument."""
    inputs: tuple["Value", ...] = _shortcut("op._operands")
    attrs: Mapping[str, Any] = _shortcut("op.attrs")

    @property
    def is_float(self) -> bool:
        return self._type.dtype in FLOATS

    @property
    def users(self) -> list[Operation]:
        return [use.operation for use in self.uses]

    @property
    def constant(self) -> Constant | None:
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


def attrs_key(attrs: Mapping[str, Any]) -> Hashable:
    """0.0 equals -0.0 and NaN equals nothing, so floats compare by their text."""
    return tuple([repr(v) if type(v) is float else v for v in attrs.values()]) if attrs else ()


class Attrs(Data[Any]):
    """All attributes of an op, as plain Python values."""

    name = "nn.attrs"

    def __init__(self, data: Mapping[str, Any]) -> None:
        vars(self)["data"] = data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attrs) and attrs_key(self.data) == attrs_key(other.data)

    def __hash__(self) -> int:
        return hash(attrs_key(self.data))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{format_attrs(self.data)}>")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Mapping[str, Any]:
        with parser.in_angle_brackets():
            return parse_attrs(parser)


class LocationAttr(Data[Location], BuiltinAttribute):
    """A `Location`, written as MLIR writes a named file location."""

    name = "nn.location"

    def __init__(self, data: Location) -> None:
        vars(self)["data"] = data

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(format_location(self.data))

    print_parameter = print_builtin

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> NoReturn:
        parser.raise_error("write a location as loc(...)")


def location_of(op: Operation) -> Location:
    location: Attribute = op.location
    return location.data if isinstance(location, LocationAttr) else Location()


class TensorOp(Operation):
    """An op on tensors. `kind` holds its definition; each kind has its own subclass."""

    kind: ClassVar["OpKind"]
    inputs: tuple[Value, ...] = _shortcut("_operands")
    outputs: tuple[Value, ...] = _shortcut("results")
    attrs: Mapping[str, Any]
    __hash__ = object.__hash__  # pyright: ignore[reportAssignmentType]

    def __init__(
        self,
        operands: Sequence[SSAValue],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
        location: Any,
    ) -> None:
        # Operation.__init__ also prepares regions and successors, which doubles its cost.
        self._operands = _Values(operands)
        self._operand_uses = tuple([Use(self, index) for index in range(len(operands))])
        for operand, use in zip(operands, self._operand_uses):
            operand.add_use(use)
        self.results = _Values([Result(type_, self, index) for index, type_ in enumerate(types)])
        for result in self.outputs:
            result.kind = self.kind
        self.attrs = attrs
        self.attributes = {}
        self.location = location

    @classmethod
    def create(cls, **fields: Any) -> Self:  # pyright: ignore[reportIncompatibleMethodOverride]
        """xDSL's generic constructor, which cloning and the generic syntax go through."""
        attrs = fields.get("properties", {}).get("attrs", Attrs({}))
        location = fields.get("location") or LocationAttr(Location())
        types = fields.get("result_types", ())
        return cls(fields.get("operands", ()), types, cls.kind.complete(attrs.data), location)

    @property
    def properties(self) -> dict[str, Attribute]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """`attrs`, as xDSL sees them."""
        return {"attrs": Attrs(self.attrs)}

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def source(self) -> Location:
        return location_of(self)

    @property
    def is_quantized(self) -> bool:
        for value in (*self.inputs, *self.outputs):  # noqa: SIM110  (a generator is twice as slow)
            if value._type.quant is not None:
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
        from fxdsl.dialects.text.printer import print_tensor_op

        print_tensor_op(self, printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cast(Self, cast("ModuleParser", parser).parse_tensor_op(cls.kind))
