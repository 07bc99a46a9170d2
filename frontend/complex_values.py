"""Complex tensors, which the importer carries as two real ones. The IR has no complex type."""

from dataclasses import dataclass
from typing import Any, Self

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import DType, Shape, TensorType


@dataclass(frozen=True)
class ComplexType:
    part: TensorType
    """The type of the real part, and of the imaginary one."""

    @property
    def pairs(self) -> TensorType:
        return self.part.with_shape((*self.part.shape, 2))

    def __str__(self) -> str:
        return f"complex {self.part}"


@dataclass(frozen=True, eq=False)
class Complex:
    """Arithmetic leaves out the terms of a part that is the constant zero."""

    real: Value
    imag: Value

    @classmethod
    def of_pairs(cls, x: Value) -> Self:
        """As `torch.view_as_complex`."""
        halves = (nn.slice(x, axis=x.rank - 1, start=i, stop=i + 1) for i in (0, 1))
        return cls(*(nn.reshape(half, shape=x.shape[:-1]) for half in halves))

    def pairs(self) -> Value:
        """As `torch.view_as_real`."""
        halves = (nn.reshape(x, shape=(*self.shape, 1)) for x in (self.real, self.imag))
        return nn.concat(*halves, axis=self.rank)

    @property
    def type(self) -> ComplexType:
        return ComplexType(self.real.type)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def rank(self) -> int:
        return self.real.rank

    @property
    def size(self) -> int:
        return self.real.size

    @property
    def dtype(self) -> DType:
        return self.real.dtype

    def map(self, function: Any, *args: Any, **kwargs: Any) -> "Complex":
        """Applies a real linear function to each part."""
        return Complex(function(self.real, *args, **kwargs), function(self.imag, *args, **kwargs))

    def conjugate(self) -> "Complex":
        return Complex(self.real, self.imag if is_zero(self.imag) else -self.imag)

    def squared_magnitude(self) -> Value:
        return self.real * self.real + self.imag * self.imag

    def times(self, other: "Complex", product: Any = nn.mul) -> "Complex":
        """The product by any real bilinear function."""

        def term(a: Value, b: Value) -> Value | None:
            return None if is_zero(a) or is_zero(b) else product(a, b)

        first, second = term(self.real, other.real), term(self.imag, other.imag)
        real = first - second if first and second else -second if second else first
        first, second = term(self.real, other.imag), term(self.imag, other.real)
        imag = first + second if first and second else first or second
        some = real or imag or product(self.real, other.real)
        zero = nn.broadcast(nn.const(0, some.dtype), shape=some.shape)
        return Complex(real or zero, imag or zero)

    def __mul__(self, other: "Complex") -> "Complex":
        return self.times(other)

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)


def is_zero(x: Value) -> bool:
    while x.kind is not None and x.kind.is_view and not x.quant:
        x = x.inputs[0]
    return x.scalar == 0


def stored(x: Any) -> Any:
    """`x` as it crosses a function's boundary: a complex tensor gets a last axis of two."""
    return x.pairs() if isinstance(x, Complex) else x.pairs if isinstance(x, ComplexType) else x


def restored(x: Value, type_: Any) -> Value | Complex:
    """The value of `type_` that `stored` turned into `x`."""
    return Complex.of_pairs(x) if isinstance(type_, ComplexType) else x
