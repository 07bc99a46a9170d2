"""Ops on complex tensors. A linear op runs on each part, by its entry for real tensors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import BOOL, F32, DType, TensorType
from fxdsl.frontend.aten.elementwise import with_prims
from fxdsl.frontend.aten.functions import atan2, cosh, sinh
from fxdsl.frontend.aten.layers import matmul
from fxdsl.frontend.aten.reductions import vector_norm
from fxdsl.frontend.complex_values import Complex, ComplexType, is_zero
from fxdsl.frontend.operands import broadcast, cast, full
from fxdsl.frontend.table import imports_complex, refuse_unless
from fxdsl.frontend.torch_internals import OpOverload, schema_of

_LINEAR = frozenset(
    """_to_copy _to_dim_order_copy _clone_dim_order _unsafe_index _unsafe_view add alias as_strided
    as_strided_scatter broadcast_in_dim broadcast_to cat chunk clone collapse_view concat
    concatenate constant_pad_nd contiguous convert_element_type copy cumsum detach diagonal
    diagonal_scatter diff embedding empty empty_like empty_strided expand expand_as fill flatten
    flip full full_like gather index index_copy index_put index_select lift_fresh lift_fresh_copy
    masked_fill mean moveaxis movedim mT narrow neg new_empty new_full new_zeros numpy_T pad permute
    ravel reflection_pad1d reflection_pad2d repeat repeat_interleave replication_pad1d
    replication_pad2d reshape reshape_as resolve_conj resolve_neg rev roll rsub scalar_tensor
    scatter_add select select_scatter slice slice_scatter split split_dim split_with_sizes squeeze
    stack sub sum swapaxes swapdims t to transpose tril triu type_as unbind unflatten unfold
    unfold_backward unsqueeze view view_as view_of where zero zeros zeros_like""".split()  # noqa: SIM905
)
_DATA = frozenset(
    """self input a b other tensors src source values value fill_value s weight prepend append
    grad_in""".split()  # noqa: SIM905
)
"""The arguments in which those ops are linear."""


def is_linear(op: OpOverload) -> bool:
    name = schema_of(op).name.partition("::")[2]
    is_listed = name in _LINEAR or name.removesuffix("_copy") in _LINEAR
    return is_listed and op not in (torch.ops.aten.view.dtype, torch.ops.aten.view_copy.dtype)


def on_each_part(op: OpOverload, args: Any, kwargs: Any, out: Any, call: Callable[..., Any]) -> Any:
    """A linear op, from one `call(args, kwargs, out)` for each part."""

    def part(name: str, x: Any, which: str) -> Any:
        if isinstance(x, list | tuple):
            return [part(name, item, which) for item in x]
        if isinstance(x, torch.dtype):
            return x.to_real()
        if name not in _DATA or x is None:
            refuse_unless(not isinstance(x, complex), f"'{name}' must be real")
            return x
        if isinstance(x, Value):
            return x if which == "real" else full(x.shape, 0, x.dtype)
        return getattr(x, which, x if which == "real" else 0)

    def result(which: str) -> Any:
        names = (argument.name for argument in schema_of(op).arguments)
        positional = [part(name, x, which) for name, x in zip(names, args)]
        named = {name: part(name, x, which) for name, x in kwargs.items()}
        types = [t.part for t in out] if isinstance(out, list) else getattr(out, "part", out)
        return call(positional, named, types)

    if isinstance(out, TensorType):  # a conversion to real numbers drops the imaginary part
        return result("real") | result("imag") if out.dtype == BOOL else result("real")
    real, imag = result("real"), result("imag")
    if isinstance(out, list):
        return [Complex(*map(_built, pair)) for pair in zip(real, imag)]
    return Complex(real, imag)


def _built(result: Any) -> Any:
    return result() if callable(result) else result


def as_complex(x: Any, dtype: DType) -> Complex:
    if isinstance(x, Complex | complex):
        return Complex(cast(x.real, dtype), cast(x.imag, dtype))
    real = cast(x, dtype)
    return Complex(real, full(real.shape, 0, dtype))


def _function(names: str, formula: Callable[..., Any]) -> None:
    """An elementwise op on operands that are all made complex."""

    @imports_complex(with_prims(names))
    def entry(*operands: Any, out: Any, rounding_mode: None = None) -> Any:
        type_ = out.part if isinstance(out, ComplexType) else out
        given = next((x.dtype for x in operands if isinstance(x, Complex)), F32)
        dtype = given if type_.dtype == BOOL else type_.dtype
        result = formula(*(as_complex(x, dtype) for x in operands))
        return result.map(broadcast, type_.shape) if isinstance(result, Complex) else result


def magnitude(z: Complex) -> Value:
    return nn.sqrt(z.squared_magnitude())


def _angle(z: Complex) -> Value:
    return atan2(z.imag, z.real)


def _polar(radius: Value, angle: Value) -> Complex:
    return Complex(radius * nn.cos(angle), radius * nn.sin(angle))


def _exp(z: Complex) -> Complex:
    if is_zero(z.real):
        return Complex(nn.cos(z.imag), nn.sin(z.imag))
    return _polar(nn.exp(z.real), z.imag)


def _log(z: Complex) -> Complex:
    return Complex(nn.log(z.squared_magnitude()) * 0.5, _angle(z))


def _divide(a: Complex, b: Complex) -> Complex:
    if is_zero(b.imag):
        return a.map(nn.div, b.real)
    return (a * b.conjugate()).map(nn.div, b.squared_magnitude())


def _reciprocal(z: Complex) -> Complex:
    return z.conjugate().map(nn.div, z.squared_magnitude())


def _power(base: Complex, exponent: Complex) -> Complex:
    if is_zero(exponent.imag) and (count := exponent.real.scalar) in (1, 2, 3, 4):
        return math.prod([base] * (int(count) - 1), start=base)  # pyright: ignore
    result = _exp(exponent * _log(base))
    is_one = nn.equal(exponent.squared_magnitude(), 0)
    is_special = is_one | nn.equal(base.squared_magnitude(), 0)
    real = nn.select(is_special, cast(is_one, base.dtype), result.real)
    return Complex(real, nn.select(is_special, 0, result.imag))


def _sign(z: Complex) -> Complex:
    size = magnitude(z)
    return z.map(nn.div, nn.select(size > 0, size, 1))


def _equal(a: Complex, b: Complex) -> Value:
    return nn.equal(a.real, b.real) & nn.equal(a.imag, b.imag)


def _sinh(z: Complex) -> Complex:
    return Complex(sinh(z.real) * nn.cos(z.imag), cosh(z.real) * nn.sin(z.imag))


def _cosh(z: Complex) -> Complex:
    return Complex(cosh(z.real) * nn.cos(z.imag), sinh(z.real) * nn.sin(z.imag))


def _tanh(z: Complex) -> Complex:
    """By the addition theorem, whose terms stay finite."""
    real, slope = nn.tanh(z.real), nn.sin(z.imag) / nn.cos(z.imag)
    return _divide(Complex(real, slope), Complex(full(z.shape, 1, z.dtype), real * slope))


def _turned(z: Complex) -> Complex:
    """z * i"""
    return Complex(-z.imag, z.real)


def _turned_back(z: Complex) -> Complex:
    return Complex(z.imag, -z.real)


def _plus(z: Complex, number: float) -> Complex:
    return Complex(z.real + number, z.imag)


_function("mul multiply", Complex.__mul__)
_function("square", lambda z: z * z)
_function("div true_divide", _divide)
_function("reciprocal", _reciprocal)
_function("pow", _power)
_function("abs absolute", magnitude)
_function("angle", _angle)
_function("sgn", _sign)
_function("exp", _exp)
_function("expm1", lambda z: _plus(_exp(z), -1))
_function("log", _log)
_function("log1p", lambda z: _log(_plus(z, 1)))
_function("log2", lambda z: _log(z).map(nn.mul, 1 / math.log(2)))
_function("log10", lambda z: _log(z).map(nn.mul, 1 / math.log(10)))
_function("sqrt", lambda z: _polar(nn.sqrt(magnitude(z)), _angle(z) * 0.5))
_function("rsqrt", lambda z: _polar(nn.rsqrt(magnitude(z)), _angle(z) * -0.5))
_function("sinh", _sinh)
_function("cosh", _cosh)
_function("tanh", _tanh)
_function("sin", lambda z: _turned_back(_sinh(_turned(z))))
_function("cos", lambda z: _cosh(_turned(z)))
_function("tan", lambda z: _turned_back(_tanh(_turned(z))))
_function("sigmoid", lambda z: _plus(_tanh(z.map(nn.mul, 0.5)).map(nn.mul, 0.5), 0.5))
_function("conj _conj conj_physical _conj_physical", Complex.conjugate)
_function("_neg_view", lambda z: z.map(nn.neg))
_function("eq", _equal)
_function("ne", lambda a, b: ~_equal(a, b))
_function("isnan", lambda z: ~_equal(z, z))
_function("real", lambda z: z.real)
_function("imag", lambda z: z.imag)
_function("complex", lambda a, b: Complex(a.real, b.real))
_function("polar", lambda radius, angle: _polar(radius.real, angle.real))

imports_complex("view_as_complex")(Complex.of_pairs)
imports_complex("view_as_real")(Complex.pairs)
imports_complex("sym_size.int")(lambda z, dim: z.shape[dim])


@imports_complex("ones_like new_ones")
def ones(*_: Any, out: Any, dtype: Any = None) -> Value | Complex:
    if isinstance(out, ComplexType):
        return as_complex(full(out.part.shape, 1, out.part.dtype), out.part.dtype)
    return full(out.shape, 1, out.dtype)


@imports_complex("matmul mm bmm mv dot")
def complex_matmul(a: Complex, b: Complex, out: ComplexType) -> Complex:
    return a.times(b, partial(matmul, out=out.part))


@imports_complex("linalg_vector_norm")
def complex_norm(z: Complex, *args: Any, out: TensorType, **options: Any) -> Value:
    return vector_norm(magnitude(z), *args, out=out, **options)
