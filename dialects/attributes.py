"""An op's attributes are plain Python values. Here they are converted to xDSL's, and back."""

from collections.abc import Callable, Iterator, MutableMapping
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, BuiltinAttribute, Data, Operation
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import InvalidOp, Location
from fxdsl.dialects.literals import format_location, quote
from fxdsl.dialects.symbols import Dim, as_size, parse_dim
from fxdsl.dialects.types import BOOL, DTYPE_NAMES, DTYPES, DType, Shape, tensor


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


ELEMENT_TYPES: dict[DType, Any] = {
    dtype: getattr(builtin, name, None)
    or builtin.IntegerType(8 * dtype.itemsize, builtin.Signedness.UNSIGNED)
    for name, dtype in DTYPES.items()
}
_DTYPES = {type_: dtype for dtype, type_ in ELEMENT_TYPES.items()}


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


class DataAttr(Data[Constant], BuiltinAttribute):
    """A large constant, which stays a handle: xDSL's dense attribute would copy it."""

    name = "nn.data"

    def print_builtin(self, printer: Printer) -> None:
        type_ = tensor(self.data.shape, self.data.dtype)
        printer.print_string(f"dense_resource<{quote(self.data.name)}> : {type_}")

    print_parameter = print_builtin

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> NoReturn:
        parser.raise_error("write data as dense<...> or dense_resource<...>")


def dense_attribute(constant: Constant) -> Attribute:
    type_ = builtin.TensorType(ELEMENT_TYPES[constant.dtype], constant.shape)
    return builtin.DenseIntOrFPElementsAttr(type_, builtin.BytesAttr(constant.array.tobytes()))


def to_attribute(value: Any) -> Attribute:
    """The builtin attribute for one of `ATTRIBUTE_TYPES`. A symbolic size becomes its formula."""
    match value:
        case bool():
            return builtin.BoolAttr.from_bool(value)
        case int():
            return builtin.IntegerAttr(value, builtin.i64)
        case float():
            return builtin.FloatAttr(value, builtin.f64)
        case str():
            return builtin.StringAttr(value)
        case Dim():
            return builtin.StringAttr(value.formula)
        case tuple() if any(isinstance(size, Dim) for size in value):
            return builtin.ArrayAttr(map(to_attribute, value))
        case tuple():
            return builtin.DenseArrayBase.from_list(builtin.i64, value)
        case Constant():
            return dense_attribute(value) if value.is_small else DataAttr(value)
    return ELEMENT_TYPES[value]


def from_attribute(attribute: Any, annotation: Any = None) -> Any:
    """The inverse of `to_attribute`. Anything else is left for `OpKind.complete` to judge."""
    match attribute:
        case builtin.IntegerAttr():
            number = attribute.value.data
            return bool(number) if attribute.type == builtin.i1 else number
        case builtin.FloatAttr():
            return attribute.value.data
        case builtin.StringAttr():
            return parse_dim(attribute.data) if annotation is int else attribute.data
        case builtin.ArrayAttr():
            return tuple(from_attribute(item, int) for item in attribute.data)
        case builtin.DenseArrayBase():
            return attribute.get_values()
        case builtin.DenseIntOrFPElementsAttr() if attribute.get_element_type() in _DTYPES:
            dtype = _DTYPES[attribute.get_element_type()]
            array = np.frombuffer(attribute.data.data, "u1" if dtype == BOOL else dtype)
            return Constant(array.astype(dtype, copy=False).reshape(attribute.get_shape()))
        case DataAttr():
            return attribute.data
        case Attribute():
            return _DTYPES.get(attribute, attribute)
    return attribute


def our_type(type_: Any) -> Any:
    """Our `TensorType` for a builtin one of a known shape. Any other type is left as it is."""
    is_ours = isinstance(type_, builtin.TensorType) and type_.element_type in _DTYPES
    if is_ours and type_.has_static_shape():
        return tensor(type_.get_shape(), _DTYPES[type_.element_type])
    return type_


class Properties(MutableMapping[str, Attribute]):
    """A live view of an op's `attrs`. Deleting an entry restores its default."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Attribute:
        return to_attribute(self.owner.attrs[name])

    def __setitem__(self, name: str, attribute: Attribute) -> None:
        self._change({**self.owner.attrs, name: attribute})

    def __delitem__(self, name: str) -> None:
        del (attrs := dict(self.owner.attrs))[name]
        self._change(attrs)

    def _change(self, attrs: dict[str, Any]) -> None:
        try:
            self.owner.attrs = self.owner.kind.from_properties(attrs)
        except InvalidOp as error:
            raise InvalidOp(f"{self.owner.kind.name}: {error.message}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self.owner.attrs)

    def __len__(self) -> int:
        return len(self.owner.attrs)

    def __or__(self, other: Any) -> dict[str, Attribute]:
        return {**self, **other}

    def __ror__(self, other: Any) -> dict[str, Attribute]:
        return {**other, **self}

    def copy(self) -> "Properties":
        """Converts nothing, since xDSL calls it for every op that it clones."""
        return Properties(SimpleNamespace(kind=self.owner.kind, attrs=self.owner.attrs))

    def __repr__(self) -> str:
        return repr(dict(self))
