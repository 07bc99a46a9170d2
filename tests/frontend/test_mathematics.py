"""Special functions and small linear algebra, element by element against float64."""

import pytest
import torch
from torch import linalg, special

import fxdsl
from fxdsl.dialects.interpreter import interpret
from tests.support import assert_on_target, canonical, export

UNIT = torch.cat([torch.linspace(-1, 1, 2001), 1 - torch.logspace(-7, -3, 50)])
WIDE = torch.cat([torch.linspace(-12, 12, 1000), torch.logspace(-4, 1.9, 200)])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (torch.erfinv, UNIT),
        (special.ndtri, torch.cat([UNIT.abs(), torch.logspace(-37, -3, 99)])),
        (special.erfcx, WIDE + 4),
        *((f, WIDE) for f in (special.i0, special.i0e, special.i1, special.i1e)),
        *((f, WIDE) for f in (torch.lgamma, torch.digamma)),
        (lambda x: torch.polygamma(1, x), WIDE[1:]),
        (lambda x: torch.polygamma(3, x), WIDE),
    ],
)
def test_special_functions(function, x):
    (actual,) = interpret(fxdsl.import_program(export(function, [x])), x.numpy())
    expected = function(x.double()).float()
    torch.testing.assert_close(torch.tensor(actual), expected, rtol=2e-5, atol=1e-5, equal_nan=True)


def test_chebyshev_polynomials_and_order_statistics():
    def model(x, n, ties):
        kinds = [
            getattr(special, f"{s}chebyshev_polynomial_{k}")
            for s in ("", "shifted_")
            for k in "tuvw"
        ]
        holes = x.where(x < 1, torch.nan)
        return (
            [kind(x, n) for kind in kinds],
            (special.zeta(n + 3, x + 0.01), x.logcumsumexp(1), holes.nanmedian(0), x.histc(5)),
            (ties.mode(1), ties.nonzero_static(size=30), x.put(n[:3].long() + 1, x[0, :3], True)),
        )

    x, n = torch.linspace(-1.5, 1.5, 49).view(7, 7), torch.arange(-1.0, 6)
    canonical(model, (x, n, torch.randint(3, (4, 7))), "exported", 80)


def test_factorizations():
    def model(a, b):
        positive = a @ a.mT + torch.eye(4)
        lower, factors = linalg.cholesky(positive), linalg.lu_factor(a)
        return (
            (linalg.inv(a), linalg.det(a), linalg.slogdet(a), linalg.lu(b), linalg.lu(b.mT)),
            (linalg.solve(a, b), linalg.solve(a, b.mT, left=False), linalg.solve(a, b[..., 0])),
            (factors, linalg.lu_solve(*factors, b, adjoint=True), torch.lu_unpack(*factors)),
            (lower, torch.cholesky_solve(b, lower), torch.cholesky_inverse(lower.mT, True)),
            linalg.solve_triangular(a, b.mT, upper=True, left=False, unitriangular=True),
            (linalg.qr(b), linalg.qr(b, "complete"), linalg.qr(b.mT), linalg.matrix_exp(a * 2)),
        )

    canonical(model, (torch.randn(2, 4, 4), torch.randn(2, 4, 3)), "exported", 80)


@pytest.mark.parametrize("target", ["tosa", "qnn"])
def test_on_the_targets(target):
    camera = torch.eye(4).roll(1, 0) * 2 + torch.rand(3, 4, 4)
    inputs = camera, torch.linspace(-0.99, 0.99, 64)
    assert_on_target(target, lambda a, x: (linalg.inv(a), linalg.det(a), x.erfinv()), inputs)
