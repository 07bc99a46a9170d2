"""Complex values as pairs of reals, and the Fourier transforms."""

from functools import partial

import pytest
import torch
from torch import fft

import fxdsl
from fxdsl.dialects.function import all_ops
from fxdsl.frontend.aten import fourier
from tests.support import Call, assert_on_target, canonical, export, op_counts

RANDOM = torch.Generator().manual_seed(0)
Z, W = (torch.randn(3, 4, dtype=torch.complex64, generator=RANDOM) for _ in range(2))
WAVE = torch.randn(2, 200, generator=RANDOM)


def test_arithmetic_and_functions():
    names = "abs angle sgn exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan sinh cosh tanh"
    functions = [getattr(torch, name) for name in f"{names} sigmoid reciprocal square".split()]

    def model(z, w, x):
        mixed = z * w, z / w, z * x, x / z, z / x, 2j * z + (1 - 3j), x - z, z**2, z**w, z**-0.5
        made = torch.polar(x.abs(), x), torch.complex(x, -x), x.to(z.dtype), torch.exp(1j * x)
        parts = z.real, z.conj().imag, z.conj() * w, z == w, z.norm(dim=1), torch.ones_like(z)
        return [f(z) for f in functions], mixed, made, parts

    canonical(model, (Z, W, Z.real * 2))


@pytest.mark.parametrize("form", ["exported", pytest.param("decomposed", marks=pytest.mark.slow)])
def test_linear_ops_and_products(form):
    def model(z, w, x):
        filled = torch.zeros(3, 6, dtype=z.dtype)
        filled[:, :2] = z[:, 1:3] * 2
        moved = torch.cat([z, x]).T.flip(0), z.chunk(2, 1), z[[2, 0]], z.roll(1, 1), filled
        chosen = (
            torch.where(x > 0, z, x),
            z.masked_fill(x > 0, 2j),
            torch.nn.functional.pad(z, (1, 2)),
        )
        products = z @ w.mH, torch.einsum("ij,ik->jk", z, w), z.sum(0), z.mean(), z.cumsum(1)
        return moved, chosen, products

    canonical(model, (Z, W, Z.real * 2), form)


def test_complex_inputs_state_and_outputs_cross_the_boundary():
    model = Call(lambda z, state: state.mul_(z) + 1, state=W.clone())
    artifact = fxdsl.compile(model, (Z,), target="tosa")
    for _ in range(2):
        torch.testing.assert_close(artifact.run(Z), model(Z))


def test_the_complex_rotary_embedding_is_the_real_one():
    table = torch.polar(torch.ones(5, 1, 4), torch.randn(5, 1, 4))

    def by_complex(x, table):
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * table).flatten(3).type_as(x)

    def by_reals(x, cos, sin):
        even, odd = x.float().reshape(*x.shape[:-1], -1, 2).unbind(-1)
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(3)

    models = Call(by_complex, table=table), Call(by_reals, cos=table.real, sin=table.imag)
    first, second = (canonical(model, (torch.randn(1, 5, 2, 8),)) for model in models)
    signatures = [sorted(op.signature for op in all_ops(module)) for module in (first, second)]
    assert signatures[0] == signatures[1]


@pytest.mark.parametrize("form", ["exported", pytest.param("decomposed", marks=pytest.mark.slow)])
def test_the_fft_family(form):
    def model(z, x):
        return (
            (fft.fft(z), fft.ifft(z, 7, 0, "ortho"), fft.fft(x, 3), fft.ifft(x), fft.fft2(z)),
            (fft.rfft(x, norm="forward"), fft.irfft(z), fft.irfft(z, 9), fft.rfft2(x, (4, 5))),
            (fft.irfft2(z, norm="ortho"), fft.hfft(z), fft.ihfft(x), fft.ifftn(z), fft.fftshift(z)),
        )

    canonical(model, (Z, W.real.clone()), form)


@pytest.mark.parametrize(
    "n", [1000, 1031, *(pytest.param(n, marks=pytest.mark.slow) for n in (2062, 16384))]
)
def test_long_transforms_are_factored(n):
    def model(x):
        spectrum = fft.rfft(x)
        return spectrum, fft.irfft(spectrum * 1j, n), fft.ifft(spectrum, n)

    module = canonical(model, (torch.randn(2, n),))
    largest = max(op.output.size for op in all_ops(module) if op.kind.is_constant)
    assert largest <= fourier.MAX_DENSE**2


STFTS = [
    {"n_fft": 32},
    {"n_fft": 40, "hop_length": 16, "win_length": 31, "normalized": True},
    {"n_fft": 34, "hop_length": 7, "onesided": False},
    {"n_fft": 16, "hop_length": 16, "center": False},
]


@pytest.mark.parametrize("options", STFTS)
def test_stft_and_back(options):
    def model(x, taper, window):
        stft = partial(torch.stft, return_complex=True, **options)
        spectrum = stft(x, window=window)
        back = (torch.istft(spectrum * 2j, window=window, length=n, **options) for n in (None, 150))
        pairs = torch.stft(x[0], window=taper, return_complex=False, pad_mode="constant", **options)
        return spectrum, pairs, stft(x * 1j, window=window, onesided=False), *back

    window = torch.hamming_window(options.get("win_length", options["n_fft"]))
    canonical(Call(model, window=window), (WAVE, window + 1))


def test_a_power_spectrum_takes_no_root():
    def model(x):
        return torch.stft(x, 32, window=torch.hann_window(32), return_complex=True).abs() ** 2

    counts = op_counts(canonical(model, (WAVE,)))
    assert (counts["nn.linear"], counts["nn.sqrt"], counts["nn.gather"]) == (2, 0, 0)


@pytest.mark.parametrize("target", ["tosa", "qnn"])
def test_a_spectral_mask_on_the_targets(target):
    def model(x, window):
        spectrum = torch.stft(x, 64, 16, window=window, return_complex=True)
        return torch.istft(spectrum * spectrum.abs().sigmoid(), 64, 16, window=window)

    assert_on_target(target, Call(model, window=torch.hann_window(64)), (WAVE,))


def test_a_complex_factor_of_a_linear_op_is_refused():
    with pytest.raises(fxdsl.CompileError, match="'alpha' must be real"):
        fxdsl.import_program(export(lambda z: z.add(z, alpha=1j), [Z]))
