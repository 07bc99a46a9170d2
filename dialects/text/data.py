"""Parsing constant data: `dense<...>`, `weights<"name">` and `dense_resource<key>`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, Location, check
from fxdsl.dialects.text import resources
from fxdsl.dialects.text.literals import parse_dense, parse_hexadecimal
from fxdsl.dialects.text.types import WrittenType, parse_type
from fxdsl.dialects.types import Array, TensorType, tensor
from fxdsl.dialects.xdsl_internals import TextParser

_DENSE = re.compile(r"dense\s*<([^<>]*)>")
_RESOURCE = re.compile(rf"dense_resource\s*<\s*({resources.KEY})\s*>")
_ELIDED = "__elided__"

ReadData = Callable[[TensorType | WrittenType], Constant]
"""Data that is parsed, and can be read once its type is known."""


@dataclass(frozen=True)
class DataReader:
    """Knows the data that is stored outside the ops."""

    weights: Mapping[str, Array] | None
    blobs: Mapping[str, bytes]

    def parse_optional(
        self, parser: TextParser, location_at: Callable[[int], Location]
    ) -> ReadData | None:
        if (match := parser.match(_DENSE)) is not None:
            return partial(_dense, match[1].strip())
        if (match := parser.match(_RESOURCE)) is not None:
            return partial(self._resource, match[1].strip('"'), location_at(match.start()))
        if parser.parse_optional_keyword("weights") is None:
            return None
        with parser.in_angle_brackets():
            name = parser.parse_str_literal()
        return partial(self._weights, name, location_at(parser.pos))

    def _weights(self, name: str, place: Location, written: TensorType | WrittenType) -> Constant:
        type_ = _stored_type(written)
        if self.weights is None:
            return _missing(name, type_, place)
        array = self.weights.get(name)
        if array is None or not _fills(array, type_):
            raise CompileError(f"the weights have no {type_} called '{name}': are they this IR's?")
        return Constant(np.broadcast_to(array, type_.shape), name)

    def _resource(self, key: str, place: Location, written: TensorType | WrittenType) -> Constant:
        type_, name = _stored_type(written), resources.name_of(key)
        if key not in self.blobs:
            return _missing(f"elided.{place.line}" if key == _ELIDED else name, type_, place)
        if len(blob := self.blobs[key]) != type_.nbytes:
            raise CompileError(f"the resource {key} has {len(blob)} bytes, which is no {type_}")
        return Constant(np.frombuffer(blob, type_.dtype).reshape(type_.shape), name)


def _stored_type(written: TensorType | WrittenType) -> TensorType:
    if isinstance(written, WrittenType):
        check("?" not in written.data, "data cannot have a size of `?`")
        written = parse_type(written.widened())
    return tensor(written.shape, written.storage)


def _dense(text: str, written: TensorType | WrittenType) -> Constant:
    type_ = _stored_type(written)
    if not text.startswith('"0x'):
        return Constant(parse_dense(text, type_.shape, type_.dtype))
    bits = (isinstance(written, WrittenType) and written.bits) or 8 * type_.dtype.itemsize
    return Constant(parse_hexadecimal(text[3:-1], type_.shape, type_.dtype, bits))


def _missing(name: str, type_: TensorType, place: Location) -> Constant:
    def refuse() -> Array:
        advice = "this IR was saved without its weights"
        raise CompileError(f"the data of '{name}' is missing: {advice}", place)

    return Constant.deferred(type_.shape, type_.dtype, refuse, (name, type_), name, pending_ops=0)


def _fills(array: Array, type_: TensorType) -> bool:
    """Whether `array` has this type, but for axes along which it repeats."""
    fits = all(stored in (1, size) for stored, size in zip(array.shape, type_.shape))
    return fits and (array.ndim, array.dtype) == (type_.rank, type_.dtype)
