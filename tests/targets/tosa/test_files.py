"""The dialect's table against Arm's schema and validator, and the bytes that the writer gives."""

import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn
from tosa.Attribute import Attribute
from tosa.Op import Op
from xdsl.dialects.builtin import ModuleOp

import fxdsl
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.function import Function, verify
from fxdsl.dialects.ir import KINDS
from fxdsl.dialects.types import F32, I8, I16, I32, I64, tensor
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.target import load
from fxdsl.targets.tosa.writer import tensor_names, write
from tests.support import export
from tests.targets.tosa.arm_tools import validate

POINTWISE = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1)}


def module_of(body, *types):
    function = Function.create("forward", types)
    with Builder(function.block):
        function.set_outputs(body(*function.inputs))
    module = ModuleOp([function.op])
    verify(module)
    return module


def run(body, *arrays):
    data = write(module_of(body, *(tensor(array.shape, array.dtype) for array in arrays)))
    validate(data)
    return load(bytes(data), ".tosa").run(arrays)


def constant(array, **attrs):
    return tosa.const(value=Constant(array), out=tensor(array.shape, array.dtype), **attrs)


def test_the_dialect_has_the_75_operators_of_the_schema():
    names = [name.removeprefix("tosa.") for name in KINDS if name.startswith("tosa.")]
    assert sorted(getattr(Op, name.upper()) for name in names) == list(range(1, 76))
    tables = {key.lower().removesuffix("attribute"): code for key, code in vars(Attribute).items()}
    assert all(tables[name.replace("_", "")] == getattr(Op, name.upper()) for name in names)


def test_every_elementwise_signature_is_one_of_the_specification():
    def single(kind):
        return {"a", "b", "x", "condition"}.issuperset(kind.operand_names)

    rows = [
        (kind, row)
        for kind, signatures in tosa.SIGNATURES.items()
        for row in signatures
        if single(kind) and not {"perms", "kernel", "local_bound"} & set(kind.attributes)
    ]
    dtypes = list(dict.fromkeys(dtype for _, row in rows for dtype in row if dtype != I64))
    required = {"axis": 0, "min_val": 0, "max_val": 1}

    def body(*inputs):
        of = dict(zip(dtypes, inputs))
        return [
            kind(
                *map(of.get, row[:-1]),
                **{key: value for key, value in required.items() if key in kind.attributes},
                out=tensor(() if kind is tosa.argmax else (1,), row[-1]),
            )
            for kind, row in rows
            if I64 not in row
        ]

    assert len(rows) > 150
    validate(write(module_of(body, *(tensor((1,), dtype) for dtype in dtypes))))


def test_fourier_transforms():
    x = np.random.default_rng(0).normal(size=(1, 2, 4)).astype(F32)
    outputs = run(lambda x: [*tosa.rfft2d.results(x), *tosa.fft2d.results(x, x, inverse=False)], x)
    for (real, imaginary), expected in zip(
        (outputs[:2], outputs[2:]), (np.fft.rfft2(x), np.fft.fft2(x + 1j * x))
    ):
        np.testing.assert_allclose(real + 1j * imaginary, expected, atol=1e-5)


def test_4_and_48_bit_constants_are_packed():
    weight, bias = np.array([-7, 3, 5], I8).reshape(3, 1, 1, 1), np.array([-(2**40), 2**33, 0])

    def body(narrow, wide):
        zero, zero4 = tosa.single(0), tosa.single(0, int4=True)
        operands = constant(weight, int4=True), tosa.single(0, I32), zero, zero4
        small = tosa.conv2d(narrow, *operands, **POINTWISE, acc_type=I32)
        operands = constant(weight), constant(bias), tosa.single(0, I16), zero
        large = tosa.conv2d(wide, *operands, **POINTWISE, acc_type=I64)
        scale = tosa.single(1, I16), tosa.single(16), tosa.single(0, I64), tosa.single(0, I32)
        return [small, tosa.rescale(large, *scale, scale32=False)]

    small, large = run(body, np.full((1, 1, 1, 1), 2, I8), np.zeros((1, 1, 1, 1), I16))
    assert (small.ravel().tolist(), large.ravel().tolist()) == ([-14, 6, 10], list(bias >> 16))


def test_a_custom_operator_keeps_its_names():
    names = {"operator_name": "snake", "domain_name": "mine", "implementation_attrs": "a=1"}
    module = module_of(lambda x: [tosa.custom(x, **names, out=x.type)], tensor((2,), F32))
    text = validate(write(module))
    assert all(f'{key} = "{value}"' in text for key, value in names.items())


def test_names_lead_back_to_source_lines():
    artifact = fxdsl.compile(nn.Sequential(nn.Tanh()), (torch.ones(2),), target="tosa")
    values = {name: value for value, name in tensor_names(artifact.module).items()}
    assert values["output_0"].producer.source.module == "0"
    assert 'tosa.tensor_name = "output_0"' in validate(artifact.binary.serialize(".tosa"))


def test_tied_weights_are_stored_once_and_bytes_repeat():
    model = nn.Sequential(nn.Embedding(300, 200), nn.Linear(200, 300, bias=False))
    model[1].weight = model[0].weight
    program = export(model, (torch.tensor([1, 2]),))
    first, second = (fxdsl.compile(program, target="tosa").binary.serialize(".tosa") for _ in "12")
    assert first == second
    assert len(first) < 1.02 * model[0].weight.nbytes


def test_folded_weights_are_made_one_at_a_time():
    layers = (layer for _ in range(16) for layer in (nn.Conv2d(128, 128, 3), nn.BatchNorm2d(128)))
    model = nn.Sequential(*layers).eval()
    program = export(model, (torch.ones(1, 128, 33, 33),))
    fxdsl.compile(program, target="tosa")
    tracemalloc.start()
    try:
        fxdsl.compile(program, target="tosa")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 1 < peak / sum(weight.nbytes for weight in model.parameters()) < 1.2


def test_past_2_gb_no_weight_is_read():
    def weight():
        unread = Constant.deferred((2**28,), F32, lambda: pytest.fail("it was read"))
        return tosa.const(value=unread, out=tensor(unread.shape, F32))

    with pytest.raises(fxdsl.CompileError, match="pass 2 GB"):
        write(module_of(lambda: [tosa.add(weight(), weight())]))


def test_a_damaged_file_is_refused():
    data = bytes(write(module_of(lambda x: [tosa.exp(x)], tensor((2,), F32))))
    for damaged in (
        b"",
        b"text of some length",
        *(data[:size] for size in (8, len(data) // 2, len(data) - 16)),
    ):
        with pytest.raises(fxdsl.CompileError):
            load(damaged, ".tosa").run([np.ones(2, F32)])
