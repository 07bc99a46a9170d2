"""Printing and parsing lose no bit."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.function import Function, all_ops, function_named
from fxdsl.dialects.kinds import declare_op
from fxdsl.dialects.text.parser import parse_module
from fxdsl.dialects.text.printer import print_module
from fxdsl.dialects.text.storage import load_module, read_sources, save_module, write_stream
from fxdsl.dialects.types import BF16, BOOL, DTYPES, F16, F32, tensor

NAMES = [
    "größe.重み",
    'a"b\\c',
    "two\nlines\r\u2028\x85\x00",
    "// -----",
    "\n// fxdsl-ir 9",
    "__metadata__",
    "dense<1>",
    "\ufeff",
]


def module_of(build, name="forward", inputs=()):
    function = Function.create(name, inputs)
    with Builder(function.block, simplify=False) as builder:
        function.set_outputs(build(builder, *function.inputs))
    return ModuleOp([function.op])


@pytest.fixture(params=["file", "pipe"])
def again(request, tmp_path):
    """Writes a module and reads it back."""

    def through_file(module):
        save_module(module, tmp_path / "a modèl.mlir")
        return load_module(tmp_path / "a modèl.mlir")

    def through_pipe(module):
        write_stream(module, stream := io.BytesIO())
        stream.seek(0)
        [source] = read_sources(stream, "<stdin>", split=True)
        return source.parse()

    return through_file if request.param == "file" else through_pipe


def assert_constants_survive(again, arrays):
    module = again(module_of(lambda _: [nn.const(array) for array in arrays]))
    for array, value in zip(arrays, function_named(module).outputs, strict=True):
        assert (value.array.dtype, value.array.shape) == (array.dtype, array.shape)
        assert value.array.tobytes() == array.tobytes()
        assert value.array.flags.aligned


def test_random_bits_of_every_type_and_size(again):
    random, arrays = np.random.default_rng(0), []
    for dtype in DTYPES.values():
        for shape in [(), (1,), (0,), (2, 0, 3), (2, 1, 3), (64,), (65,), (3, 20001)]:
            count = int(np.prod(shape)) * dtype.itemsize
            bits = random.integers(0, 2 if dtype == BOOL else 256, count, np.uint8)
            arrays.append(bits.view(dtype).reshape(shape))
    assert_constants_survive(again, arrays)


@pytest.mark.parametrize("dtype", [F16, BF16, F32, DTYPES["f64"]], ids=str)
def test_edge_floats_inline(again, dtype):
    unsigned = f"u{dtype.itemsize}"
    infinity = int(np.array(np.inf, dtype).view(unsigned))
    sign = 1 << (8 * dtype.itemsize - 1)
    # Zero, the least subnormal, the greatest number, infinity, and signalling and quiet NaNs.
    magnitudes = [0, 1, infinity - 1, infinity, infinity + 1, sign - 1]
    array = np.array([s | m for s in (0, sign) for m in magnitudes], unsigned).view(dtype)
    assert_constants_survive(again, [array, *(array[i : i + 1].repeat(3) for i in range(12))])


def test_views_are_stored_by_value_and_broadcasts_stay_small(again):
    matrix = np.arange(600, dtype=F32).reshape(20, 30)
    assert_constants_survive(again, [matrix.T, matrix[::2, ::-1]])
    repeated = np.broadcast_to(matrix, (10**6, 20, 30))
    [value] = function_named(again(module_of(lambda _: [nn.const(repeated)]))).outputs
    assert value.constant.repeats and np.array_equal(value.array[-1], matrix)


@pytest.mark.parametrize(
    "bits", [0x8000 << 48, 1, 0xFFF0 << 48, 0x7FF8 << 48, 0xFFF8 << 48, (0x7FF8 << 48) + 5]
)
def test_float_attributes(bits):
    [number] = struct.unpack("<d", struct.pack("<Q", bits))
    pad = lambda _, x: [nn.pad(x, before=[1], after=[0], value=number)]  # noqa: E731
    text = print_module(module_of(pad, inputs=[tensor([2], F32)]))
    [value] = function_named(parse_module(text)).outputs
    assert struct.pack("<d", value.attrs["value"]) == struct.pack("<Q", bits)


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(again, name):
    data = np.arange(100, dtype=F32)
    place = Location(name, 3, 4, name)

    def build(builder):
        builder.at(place)
        return [nn.read_state(value=Constant(data, name), name=name, out=tensor([100], F32))]

    [value] = function_named(again(module_of(build, name)), name).outputs
    assert (value.attrs["name"], value.producer.source) == (name, place)
    assert np.array_equal(value.array, data)


def constant_from(literal, type_):
    text = f"func.func @f() -> {type_} {{\n%0 = nn.constant {literal} : {type_}\n"
    return function_named(parse_module(f"{text}func.return %0 : {type_}\n}}")).outputs[0].array


def test_dense_literals_as_people_write_them():
    for literal in ["dense<[[1, 2.0], [3e0, 4]]>", "dense <[1,2,\n 3,4]>"]:
        assert constant_from(literal, "tensor<2x2xf32>").tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("literal", "type_", "message"),
    [
        ("dense<[[1, 2, 3], [4, 5, 6]]>", "tensor<3x2xi32>", r"nested as \[3, 2\]"),
        ("dense<[1 2]>", "tensor<2xi32>", "a flat list"),
        ("dense<[1, 2]>", "tensor<3xi32>", "3 element"),
        ("dense<128>", "tensor<i8>", "of type i8"),
        ("dense<1.5>", "tensor<i32>", "of type i32"),
        ("dense<70000.0>", "tensor<f16>", "of type f16"),
    ],
)
def test_dense_literals_that_do_not_fit(literal, type_, message):
    with pytest.raises(CompileError, match=f"<text>:2:1: .*{message}"):
        constant_from(literal, type_)


def test_variables_as_the_first_release_wrote_them_open_and_read_back(again):
    module = load_module(Path(__file__).with_name("samples") / "version1-variables.mlir")
    for read in (module, again(module)):
        initial = {
            op.attrs["name"]: op.attrs["value"] for op in all_ops(read) if "value" in op.attrs
        }
        assert initial["seen"].array.tolist() == [0.5] * 65
        assert initial["ramp"].array.tolist() == list(range(65))


def test_data_that_is_not_the_result_carries_its_own_type(again):
    kind = declare_op("test.lookup", "x", {"value": Constant, "table": Constant})
    data = {"value": Constant(np.ones((2, 3), F16)), "table": Constant(np.arange(99), "table")}
    module = module_of(lambda _, x: [kind(x, **data, out=x.type)], inputs=[tensor([2], F32)])
    assert "{value = dense<1.0> : tensor<2x3xf16>, table = weights<" in print_module(module)
    assert function_named(again(module)).ops[0].attrs == data


def test_data_with_no_type_anywhere_is_refused():
    with pytest.raises(CompileError, match=r":2:1: tosa\.variable: its data needs a type"):
        parse_module('func.func @f() {\ntosa.variable dense<0.5> {name = "a"}\nfunc.return\n}')
