"""Solving and factoring small matrices, as cameras and filters have them: one step per column.

Each step works on whole matrices under constant masks, so it needs no indexing.
"""

import math
from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import broadcast_shapes
from fxdsl.dialects.types import I32, TensorType
from fxdsl.frontend.operands import broadcast, cast, full, move_axis, narrow, reshape
from fxdsl.frontend.table import imports, refuse_unless

MAX_STEPS = 128
Types = list[TensorType]


def _steps(count: int) -> range:
    refuse_unless(count <= MAX_STEPS, f"it is unrolled, for matrices of up to {MAX_STEPS} rows")
    return range(count)


def _turned(a: Value) -> Value:
    return move_axis(a, -1, -2)


def _row(a: Value, index: int) -> Value:
    return narrow(a, a.rank - 2, index, 1)


def _column(a: Value, index: int) -> Value:
    return narrow(a, a.rank - 1, index, 1)


def _row_numbers(a: Value) -> Any:
    return np.arange(a.shape[-2])[:, None]


def _identity(a: Value, size: int) -> Value:
    return broadcast(nn.const(np.eye(size), a.dtype), (*a.shape[:-2], size, size))


def _triangle(a: Value, upper: bool, diagonal: int = 0) -> Value:
    below = np.tri(a.shape[-2], a.shape[-1], diagonal - upper, dtype=bool)
    return nn.select(nn.const(below ^ upper), a, 0)


def _diagonal(a: Value) -> Value:
    """As a row."""
    return nn.sum(nn.select(nn.const(np.eye(*a.shape[-2:], dtype=bool)), a, 0), axes=[a.rank - 2])


def _swapped(a: Value, row: int, other: Value) -> Value:
    """`a` with one row and the row of each matrix that `other` names exchanged."""
    is_other = nn.equal(other, _row_numbers(a))
    moved = nn.sum(nn.select(is_other, a, 0), axes=[a.rank - 2])
    return nn.select(nn.const(_row_numbers(a) == row), moved, nn.select(is_other, _row(a, row), a))


def _factored(a: Value) -> tuple[Value, list[Value]]:
    """LAPACK's getrf: L and U in one matrix, and for each step the row that it moved up."""
    pivots, rows, columns = [], _row_numbers(a), np.arange(a.shape[-1])
    for k in _steps(min(a.shape[-2:])):
        sizes = nn.select(nn.const(rows >= k), nn.abs(_column(a, k)), -1)
        pivots.append(nn.argmax(sizes, axis=a.rank - 2, dtype=I32))
        a = _swapped(a, k, pivots[-1])
        pivot = _row(_column(a, k), k)
        factors = _column(a, k) * (rows > k) / nn.select(nn.equal(pivot, 0), 1, pivot)
        rest = a - factors * (_row(a, k) * (columns > k))
        a = nn.select(nn.const((rows > k) & (columns == k)), factors, rest)
    return a, pivots


def _permuted(b: Value, pivots: list[Value], undo: bool = False) -> Value:
    b = broadcast(b, (*broadcast_shapes(b.shape[:-2], pivots[0].shape[:-2]), *b.shape[-2:]))
    for k, pivot in [*enumerate(pivots)][:: -1 if undo else 1]:
        b = _swapped(b, k, pivot)
    return b


def _substituted(a: Value, b: Value, upper: bool, is_unit: bool = False) -> Value:
    """The x with a @ x = b, for one triangle of `a`."""
    rows = _row_numbers(a)
    for k in _steps(a.shape[-1])[:: -1 if upper else 1]:
        solved = _row(b, k) if is_unit else _row(b, k) / _row(_column(a, k), k)
        others = nn.select(nn.const(rows < k if upper else rows > k), _column(a, k), 0)
        b = nn.select(nn.const(rows == k), solved, b - others * solved)
    return b


def _solved(lu: Value, pivots: list[Value], b: Value, turned: bool = False) -> Value:
    if turned:
        b = _substituted(_turned(lu), _substituted(_turned(lu), b, False), True, is_unit=True)
        return _permuted(b, pivots, undo=True)
    return _substituted(lu, _substituted(lu, _permuted(b, pivots), False, is_unit=True), True)


def _packed(pivots: list[Value], out: TensorType) -> Value:
    """LAPACK counts rows from one."""
    return reshape(nn.concat(*pivots, axis=pivots[0].rank - 1) + 1, out.shape)


def _unpacked(pivots: Value) -> list[Value]:
    rows = reshape(pivots - 1, (*pivots.shape[:-1], 1, pivots.shape[-1]))
    return [_column(rows, k) for k in _steps(pivots.shape[-1])]


def _info(fails: Value, out: TensorType) -> Value:
    """LAPACK's status from a row of flags: the first step that failed, from one, or zero."""
    count = fails.shape[-1]
    first = nn.amin(
        nn.select(fails, nn.const(np.arange(1, count + 1), I32), count + 1), axes=[fails.rank - 1]
    )
    return broadcast(reshape(nn.select(first > count, 0, first), fails.shape[:-2]), out.shape)


def _singular(lu: Value, out: TensorType) -> Value:
    return _info(nn.equal(narrow(_diagonal(lu), lu.rank - 1, 0, min(lu.shape[-2:])), 0), out)


def _factoring(names: str) -> Any:
    """An entry with several results. For empty matrices they are `of_nothing`, and then zeros."""

    def register(build: Any, of_nothing: float = 0) -> Any:
        @imports(names)
        def entry(a: Value, *args: Any, out: Types, **options: Any) -> Any:
            if a.size == 0:
                return [full(t.shape, of_nothing * (t is out[0]), t.dtype) for t in out]
            return build(a, *args, out=out, **options)

        return build

    return register


@_factoring("linalg_lu_factor_ex")
def lu_factor(a: Value, *, pivot: bool = True, check_errors: bool = False, out: Types) -> Any:
    refuse_unless(pivot, "it must pivot")
    lu, pivots = _factored(a)
    return [lu, _packed(pivots, out[1]), _singular(lu, out[2])]


def _parts(lu: Value, pivots: list[Value]) -> list[Value]:
    rows, size = lu.shape[-2], min(lu.shape[-2:])
    lower = _triangle(narrow(lu, lu.rank - 1, 0, size), False, -1) + np.eye(rows, size)
    upper = _triangle(narrow(lu, lu.rank - 2, 0, size), True)
    return [_permuted(_identity(lu, rows), pivots, undo=True), lower, upper]


@imports("linalg_lu")
def lu(a: Value, *, pivot: bool = True, out: Types) -> Any:
    refuse_unless(pivot, "it must pivot")
    return _parts(*_factored(a)) if a.size else _empty_parts(a, out)


@imports("lu_unpack")
def lu_unpack(lu: Value, pivots: Value, *_: bool, out: Types) -> Any:
    parts = _parts(lu, _unpacked(pivots)) if lu.size else _empty_parts(lu, out)
    return [x if t.size else full(t.shape, 0, t.dtype) for x, t in zip(parts, out)]


def _empty_parts(a: Value, out: Types) -> list[Value]:
    return [_identity(a, a.shape[-2]), *(full(t.shape, 0, t.dtype) for t in out[1:])]


@imports("linalg_lu_solve")
def lu_solve(
    lu: Value, pivots: Value, b: Value, *, left: bool = True, adjoint: bool = False
) -> Any:
    if left:
        return _solved(lu, _unpacked(pivots), b, adjoint)
    return _turned(_solved(lu, _unpacked(pivots), _turned(b), not adjoint))


@_factoring("_linalg_solve_ex")
def solve(a: Value, b: Value, *, left: bool = True, check_errors: bool = False, out: Types) -> Any:
    lu, pivots = _factored(a)
    if b.rank == 1 or b.shape == a.shape[:-1]:
        x = reshape(_solved(lu, pivots, reshape(b, (*b.shape, 1))), out[0].shape)
    else:
        x = _solved(lu, pivots, b) if left else _turned(_solved(lu, pivots, _turned(b), True))
    return [x, lu, _packed(pivots, out[2]), _singular(lu, out[3])]


@_factoring("linalg_inv_ex")
def inverse(a: Value, *, check_errors: bool = False, out: Types) -> Any:
    lu, pivots = _factored(a)
    return [_solved(lu, pivots, _identity(a, a.shape[-1])), _singular(lu, out[1])]


def _signed_pivots(a: Value, pivots_type: TensorType) -> list[Value]:
    """Numbers whose product is the determinant, and then the factorization."""
    lu, pivots = _factored(a)
    stays = nn.equal(nn.concat(*pivots, axis=a.rank - 1), np.arange(a.shape[-1]))
    return [nn.select(stays, _diagonal(lu), -_diagonal(lu)), lu, _packed(pivots, pivots_type)]


def determinant(a: Value, out: Types) -> Any:
    factors, *rest = _signed_pivots(a, out[2])
    return [reshape(nn.prod(factors, axes=[a.rank - 1]), out[0].shape), *rest]


def log_determinant(a: Value, out: Types) -> Any:
    (factors, *rest), axes = _signed_pivots(a, out[3]), [a.rank - 1]
    sign = nn.prod(cast(factors > 0, a.dtype) - cast(factors < 0, a.dtype), axes=axes)
    size = nn.sum(nn.log(nn.abs(factors)), axes=axes)
    return [reshape(sign, out[0].shape), reshape(size, out[1].shape), *rest]


_factoring("_linalg_det")(determinant, of_nothing=1)
_factoring("_linalg_slogdet")(log_determinant, of_nothing=1)


@imports("linalg_solve_triangular")
def solve_triangular(
    a: Value, b: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    if left:
        return _substituted(a, b, upper, unitriangular)
    return _turned(_substituted(_turned(a), _turned(b), not upper, unitriangular))


@_factoring("triangular_solve")
def triangular_solve(
    b: Value, a: Value, upper: bool = True, turned: bool = False, unit: bool = False, *, out: Types
) -> Any:
    x = _substituted(_turned(a) if turned else a, b, upper != turned, unit)
    return [x, broadcast(a, out[1].shape)]


@_factoring("linalg_cholesky_ex")
def cholesky(a: Value, *, upper: bool = False, check_errors: bool = False, out: Types) -> Any:
    a, columns = _turned(a) if upper else a, []
    for k in _steps(a.shape[-1]):
        column = nn.select(nn.const(_row_numbers(a) >= k), _column(a, k), 0)
        columns.append(column * nn.rsqrt(_row(column, k)))
        a = a - columns[-1] * _turned(columns[-1])
    lower = nn.concat(*columns, axis=a.rank - 1)
    return [_turned(lower) if upper else lower, _info(~(_diagonal(lower) > 0), out[1])]


@imports("cholesky")
def plain_cholesky(a: Value, upper: bool = False, *, out: TensorType) -> Value:
    return cholesky(a, upper=upper, out=[out, out.with_shape(a.shape[:-2])])[0]


@imports("cholesky_solve")
def cholesky_solve(b: Value, factor: Value, upper: bool = False) -> Value:
    lower = _turned(factor) if upper else factor
    return _substituted(_turned(lower), _substituted(lower, b, False), True)


imports("cholesky_inverse")(lambda a, *upper: cholesky_solve(_identity(a, a.shape[-1]), a, *upper))


def _reflected(a: Value, normal: Value, tau: Value) -> Value:
    return a - normal * tau * nn.sum(normal * a, axes=[a.rank - 2])


def _householder(a: Value) -> tuple[Value, Value]:
    """LAPACK's geqrf: R with the reflectors below it, and a row of their factors tau."""
    taus, rows, columns = [], _row_numbers(a), np.arange(a.shape[-1])
    for k in _steps(min(a.shape[-2:])):
        head, below = _row(_column(a, k), k), _column(a, k) * (rows > k)
        rest = nn.sum(below * below, axes=[a.rank - 2])
        length = nn.sqrt(head * head + rest)
        top = nn.select(rest > 0, nn.select(head < 0, length, -length), head)
        taus.append(nn.select(rest > 0, (top - head) / top, 0))
        normal = below / nn.select(rest > 0, head - top, 1) + (rows == k)
        a = nn.select(nn.const(columns >= k), _reflected(a, normal, taus[-1]), a)
        a = nn.select(nn.const((rows > k) & (columns == k)), normal, a)
    return a, nn.concat(*taus, axis=a.rank - 1)


def _times_q(reflectors: Value, taus: Value, b: Value, turned: bool = False) -> Value:
    rows, taus = _row_numbers(reflectors), reshape(taus, (*b.shape[:-2], 1, taus.shape[-1]))
    for k in _steps(taus.shape[-1])[:: 1 if turned else -1]:
        b = _reflected(b, _column(reflectors, k) * (rows > k) + (rows == k), _column(taus, k))
    return b


@_factoring("geqrf")
def geqrf(a: Value, out: Types) -> Any:
    packed, taus = _householder(a)
    return [packed, reshape(taus, out[1].shape)]


@imports("linalg_householder_product")
def householder_product(a: Value, taus: Value) -> Value:
    return _times_q(a, taus, narrow(_identity(a, a.shape[-2]), a.rank - 1, 0, a.shape[-1]))


@imports("ormqr")
def ormqr(a: Value, taus: Value, b: Value, left: bool = True, turned: bool = False) -> Value:
    return (
        _times_q(a, taus, b, turned) if left else _turned(_times_q(a, taus, _turned(b), not turned))
    )


@imports("linalg_qr")
def qr(a: Value, mode: str = "reduced", *, out: Types) -> Any:
    q, r = (full(type_.shape, 0, type_.dtype) for type_ in out)
    q = narrow(_identity(a, a.shape[-2]), a.rank - 1, 0, q.shape[-1]) if q.size else q
    if a.size:
        packed, taus = _householder(a)
        q = _times_q(packed, taus, q) if q.size else q
        r = _triangle(narrow(packed, a.rank - 2, 0, r.shape[-2]), True)
    return [q, r]


_MAX_SQUARINGS = 16


@imports("linalg_matrix_exp")
def matrix_exp(a: Value) -> Value:
    """A Taylor series of a / 2**s, squared s times. Each matrix takes the s that its norm needs."""
    norm = nn.amax(nn.sum(nn.abs(a), axes=[a.rank - 2]), axes=[a.rank - 1])
    halvings = [norm > 2.0**step for step in range(_MAX_SQUARINGS)]
    for halves in halvings:
        a = nn.select(halves, a * 0.5, a)
    result = one = _identity(a, a.shape[-1])
    for order in range(10, 0, -1):
        result = one + (a @ result) * (1 / order)
    for halves in halvings:
        result = nn.select(halves, result @ result, result)
    return nn.select(norm > 2.0**_MAX_SQUARINGS, math.nan, result)
