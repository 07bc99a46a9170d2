"""What the U55 and U65 lack is built from what they have, with the same integers."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F

import fxdsl
from fxdsl.dialects.function import all_ops
from fxdsl.targets.tosa.ethos_u.u55.constraints import missing_feature
from tests.support import Call, assert_on_target, export, op_counts
from tests.targets.tosa.ethos_u.streams import operations

U55 = "ethos-u55-128"
EDGES = torch.tensor([-(2**31), 2**31 - 1, -1, 0, 1, 127, 128, -129, 255, 2**15, -6, 6, 7])
WORDS = torch.cat([EDGES, torch.randint(-(2**31), 2**31, (51,))]).int()
QUANTIZED = torch.ops.quantized_decomposed
BYTES = torch.arange(-128, 128, dtype=torch.int8)

# The mode of an elementwise operation, and fields of the precision registers, as Vela's
# ethos_u55_regs.py has them.
SHR, NATURAL, INT32 = 8, 2, 2


def exact(model, *inputs, target=U55):
    return assert_on_target(target, model, inputs, 200)


@pytest.mark.parametrize("target", [U55, "ethos-u65-256"])
def test_a_shift_rounds_down_although_the_npu_rounds_to_nearest(target):
    artifact = exact(lambda x: (x >> 2, x >> 31, x >> 1), WORDS, target=target)
    given = [op for op in all_ops(artifact.module) if op.name == "tosa.arithmetic_right_shift"]
    run = [r for unit, r in operations(artifact) if (unit, r["MODE"]) == ("ELEMENTWISE", SHR)]
    assert [op.attrs["round"] for op in given] == [True] * 6
    assert [registers["OFM_PRECISION"] >> 14 for registers in run] == [NATURAL] * 6


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16])
def test_a_narrowing_cast_wraps_although_the_npu_saturates(dtype):
    artifact = exact(lambda x: x.to(dtype), WORDS)
    assert op_counts(artifact.module)["tosa.cast"] == 0
    *wrapping, (_, last) = operations(artifact)
    assert {registers["OFM_PRECISION"] >> 1 & 3 for _, registers in wrapping} == {INT32}
    bounds = torch.iinfo(torch.int16 if dtype == torch.int16 else torch.int8)
    assert (last["ACTIVATION_MIN"], last["ACTIVATION_MAX"]) == (bounds.min & 0xFFFF, bounds.max)


def test_a_cast_of_what_fits_costs_no_operation():
    assert len(list(operations(exact(lambda x: x.clamp(0, 99).to(torch.int8), WORDS)))) == 2


INTEGER = {
    "narrow shifts": (lambda x: (x >> 3, x << 3), BYTES),
    "unsigned": (lambda x: (x.int(), x >> 1, x + x), BYTES.to(torch.uint8)),
    "shift by a tensor": (lambda x, n: x >> n, WORDS, torch.arange(64).int()),
    "int16 to int8": (lambda x: x.to(torch.int8), WORDS.short()),
    "low bits": (lambda x: x & 1023, WORDS),
    "comparisons": (
        lambda a, b: [f(a[:, None], b).int() for f in (torch.gt, torch.le, torch.eq, torch.ne)],
        *(WORDS, WORDS),
    ),
    "comparisons with a constant": (
        lambda x: [f(x, 127).int() for f in (torch.gt, torch.le, torch.eq)],
        WORDS,
    ),
    "one result three times": (lambda x: (x, x, y := x + x, y, y), BYTES >> 1),
    "logic": (
        lambda x: torch.where(((x > 0) ^ (x < 99)).any(0) & ~x.bool() | (x == 7), x, -3),
        WORDS.view(2, 32),
    ),
    "16-bit argmax": (lambda x: x.argmax(-1), WORDS.short().view(4, 16)),
    "argmax with ties": (lambda x: (x.argmax(1), x.flatten().argmax()), BYTES.view(2, 8, 16) >> 5),
    "32-bit extremes": (lambda x: (x.amax(0), x.amin((0, 1))), WORDS.view(8, 8)),
    "32-bit transpose": (lambda x: x.permute(3, 1, 0, 2), WORDS.view(2, 4, 2, 4)),
    "short table": (
        Call(lambda i, table: table[i], table=torch.randint(-9999, 9999, (600,)).short()),
        torch.arange(600).int(),
    ),
    "booleans in and out": (lambda x, m: (m & (x > 0), x * m, ~m), BYTES, BYTES % 3 == 0),
    "rows of a table": (
        Call(lambda i, table: table[i], table=BYTES.view(32, 8)),
        torch.arange(64).view(4, 16) * 5 % 32,
    ),
    "columns by a tensor": (
        lambda x, i: x.index_select(1, i),
        WORDS.view(2, 8, 4),
        torch.tensor([7, 0, 0, 3]),
    ),
    "elements by a tensor": (
        lambda x, i: x.gather(1, i),
        BYTES.view(4, 16, 4),
        torch.arange(48).view(4, 3, 4) % 16,
    ),
    "rows that are replaced": (
        lambda x, i, rows: x.index_copy(1, i, rows),
        *(BYTES.view(4, 16, 4), torch.tensor([15, 2]), -BYTES[1:33].view(4, 2, 4)),
    ),
}


@pytest.mark.parametrize("name", INTEGER)
def test_integers_are_exact(name):
    exact(*INTEGER[name])


@pytest.mark.parametrize(
    ("model", "scheme", "lsbs"),
    [
        (F.silu, "a16w8", 0),
        (lambda x: x.softmax(-1), "int8", 1),
        (lambda x: x.softmax(-1), "a16w8", 3),
        (lambda x: F.rms_norm(x, (100,)), "a16w8", 3),
    ],
)
def test_a_16_bit_table_from_8_bit_ones_or_a_polynomial(model, scheme, lsbs):
    x = 3 * torch.randn(64, 100)
    how = {"target": U55, "quantize": scheme, "calibration": [(x,)], "check": False}
    emulated, native = (
        fxdsl.compile(export(model, (x,)), **how, disable=names)
        for names in ([], ["table-by-bytes"])
    )
    assert "16-bit tables" in map(missing_feature, all_ops(native.module))
    assert not any(map(missing_feature, all_ops(emulated.module)))
    (port,) = native.report()["methods"]["forward"]["outputs"]
    assert (emulated.run(x) - native.run(x)).abs().max() <= lsbs * port["scale"] * 1.01


@pytest.mark.parametrize(
    ("model", "x", "feature"),
    [
        (lambda x: x >> 2, WORDS, "right shift that rounds down"),
        (lambda x: x << 2, BYTES, "shifts of narrow integers"),
        (lambda x: x.to(torch.int8), WORDS, "casts that wrap"),
        (lambda x: x.amax(0), WORDS, "32-bit reduce_max"),
        (lambda x: x.argmax(0), BYTES, "such argmax"),
        (lambda x: x.flip(0), BYTES, "reversal, other than of rows or columns"),
        (
            lambda x: x.permute(3, 1, 0, 2),
            WORDS.view(2, 4, 2, 4),
            "transpose of this size and order",
        ),
        (lambda x: x.sum(0, dtype=torch.int32), torch.ones(70_000).int(), "sum of this size"),
    ],
)
def test_the_last_check_knows_what_plain_tosa_breaks(model, x, feature):
    plain = fxdsl.compile(export(model, (x,)), target="tosa", check=False)
    assert feature in map(missing_feature, all_ops(plain.module))


@pytest.mark.parametrize("function", [torch.log, torch.reciprocal, lambda x: (9 * x).floor()])
def test_a_pole_or_a_jump_needs_no_gather(function):
    x = torch.linspace(0.013, 1, 97)
    assert_on_target(U55, function, (x,), 40, quantize="a16w8", calibration=[(x,)])


def test_attention_over_a_cache():
    def model(x, at, cache):
        cache.index_copy_(2, at, x)
        return F.scaled_dot_product_attention(x, cache * 0.5, cache)

    inputs = torch.randn(1, 4, 1, 16), torch.tensor([5])
    how = {"quantize": "int8", "calibration": [inputs]}
    assert_on_target(U55, Call(model, cache=torch.randn(1, 4, 8, 16)), inputs, 25, **how)


def test_a_large_table_is_left_to_the_cpu():
    model = Call(lambda i, table: table[i], table=BYTES.repeat(4096, 1))
    with pytest.raises(fxdsl.CompileError, match="no indexing by a tensor"):
        exact(model, torch.arange(32))


def test_a_refusal_names_the_op_of_the_model():
    with pytest.raises(fxdsl.CompileError, match=r"\.py:\d+.*nn\.xor.*U55 has no bitwise ops"):
        exact(lambda x: x ^ 5, WORDS)


@pytest.mark.parametrize("target", [U55, "ethos-u85-256"])
def test_a_uint16_input_is_carried_in_a_type_that_the_runtime_takes(target):
    artifact = exact(lambda x: x.int() + 1, WORDS.to(torch.uint16), target=target)
    assert artifact.report()["methods"]["forward"]["inputs"][0]["dtype"] == "int32"


def test_a_quantized_uint16_input_is_carried_as_int16():
    def model(x):
        how = 1e-4, 30_000, 0, 65_535, torch.int32
        for function in (torch.clone, torch.tanh):
            x = QUANTIZED.dequantize_per_tensor(
                QUANTIZED.quantize_per_tensor(function(x), *how), *how
            )
        return x

    artifact = assert_on_target(U55, model, (torch.randn(64).clamp(-2, 2),), 60)
    assert artifact.report()["methods"]["forward"]["inputs"][0]["dtype"] == "int16"


def test_what_the_npu_lacks_can_be_left_to_the_cpu():
    artifact = assert_on_target(U55, lambda x: ((x >> 1) ^ 5) >> 1, (WORDS,), 200, fallback=True)
    assert "U55 has no bitwise ops" in str(artifact.report())


def test_a_camera_frame_costs_one_pass():
    frame = torch.randint(256, (1, 16, 16, 3), dtype=torch.uint8)
    how = {"quantize": "int8", "calibration": [(frame,)]}
    artifact = assert_on_target(U55, lambda x: x.float(), (frame,), 45, **how)
    assert len(list(operations(artifact))) == 1
