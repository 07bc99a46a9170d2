"""Interchange with upstream MLIR's `tosa`, judged by `tosa-opt` and IREE."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch

import fxdsl
from fxdsl.dialects.evaluation import real_values, stored_values
from fxdsl.dialects.function import all_ops, function_named, methods, verify
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.text.storage import load_module
from fxdsl.targets.tosa.dialect import signless
from fxdsl.targets.tosa.runner import ReferenceModel
from fxdsl.targets.tosa.upstream.raising import RAISE_TOSA
from fxdsl.targets.tosa.writer import write
from tests.cli.conftest import run  # noqa: F401  (a fixture)
from tests.dialects.text.test_generic import TOOLS, contents, generic, read, through
from tests.support import Call, assert_matches, eager

EXTENSIONS = "int16,int4,bf16,variable,controlflow,doubleround"
VALIDATE = [
    "tosa-opt",
    f"--tosa-attach-target=profiles=pro_int,pro_fp extensions={EXTENSIONS}",
    "--tosa-validate=strict-op-spec-alignment",
]


def network():
    layers = [torch.nn.Conv2d(3, 72, 3, padding=1), torch.nn.ReLU6(), torch.nn.MaxPool2d(2)]
    layers += [torch.nn.Conv2d(72, 72, 3, padding=1, groups=72), torch.nn.Sigmoid()]
    layers += [torch.nn.Upsample(scale_factor=2), torch.nn.AvgPool2d(2), torch.nn.Flatten(2)]
    return torch.nn.Sequential(*layers, torch.nn.Linear(16, 4), torch.nn.Softmax(-1)).eval()


def branch_and_loop(x, count, weight):
    y = torch.cond(x.sum() > 0, lambda v: v * weight + 1, torch.cos, (x,))
    return torch.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * 2), (count, y))[1]


def accumulate(x, total):
    return total.add_(x) * 2


IMAGE = [torch.randn(1, 3, 8, 8)]
MODELS = {
    "float": (network(), IMAGE, None),
    "int8": (network(), IMAGE, "int8"),
    "a16w4": (network(), IMAGE, "a16w4"),
    "control": (
        Call(branch_and_loop, weight=torch.randn(3)),
        [torch.ones(3), torch.tensor(1)],
        None,
    ),
    "state": (Call(accumulate, total=torch.full([3], 0.5)), [torch.randn(3)], None),
    "uint8": (Call(lambda x: (x + 200, x.float() / 2)), [torch.arange(9, dtype=torch.uint8)], None),
}


def compile_for(target, model, inputs, scheme):
    options = {"quantize": scheme, "calibration": [inputs]} if scheme else {}
    return fxdsl.compile(model, tuple(inputs), target=target, check=False, **options)


@pytest.fixture(
    scope="module",
    params=[
        *(name for name in MODELS if name != "a16w4"),
        pytest.param("a16w4", marks=pytest.mark.slow),
    ],
)
def compiled(request):
    model, inputs, scheme = MODELS[request.param]
    return compile_for("tosa", model, inputs, scheme), model, inputs


def stored(inputs, function):
    return [stored_values(x.numpy(), value.type) for x, value in zip(inputs, function.inputs)]


def signed(array):
    return array.view(signless(array.dtype))


def test_tosa_opt_validates_it_and_its_custom_syntax_reads_back(compiled):
    module = compiled[0].module
    assert contents(read(through(VALIDATE, generic(module)))) == contents(module)


@pytest.mark.slow
def test_xdsl_opt_loses_nothing(compiled):
    """xDSL's own `tosa` is a subset, without integer products or a branch's arguments."""
    artifact, model, _ = compiled
    is_float = model is MODELS["float"][0]
    command = TOOLS["xdsl-opt"] if is_float else [*TOOLS["xdsl-opt generic"], "--disable-verify"]
    assert contents(read(through(command, generic(artifact.module)))) == contents(artifact.module)


def test_a_tosa_file_reads_back_and_gives_the_same_file(compiled, tmp_path):
    compiled[0].save(tmp_path / "first.TOSA")
    assert (
        bytes(write(load_module(tmp_path / "first.TOSA"))) == (tmp_path / "first.TOSA").read_bytes()
    )


@pytest.mark.slow
def test_a_file_from_arms_serializer_runs_alike(compiled, tmp_path):
    artifact, _, inputs = compiled
    text = generic(artifact.module).replace(b'"forward"', b'"main"')
    through(["tosa-opt", f"--tosa-serialize=tosa-flatbuffer-filename={tmp_path / 'a.tosa'}"], text)
    arrays = stored(inputs, function_named(artifact.module))
    expected = ReferenceModel(write(artifact.module)).run(arrays)
    actual = ReferenceModel(write(load_module(tmp_path / "a.tosa"))).run([*map(signed, arrays)])
    assert_matches([*map(signed, expected)], actual, np.inf)


def test_methods_keep_their_names_and_damage_is_refused(tmp_path):
    models, inputs = {"a": Call(torch.sin), "b": Call(torch.cos)}, (torch.ones(2),)
    fxdsl.compile(models, dict.fromkeys(models, inputs), target="tosa").save(
        path := tmp_path / "a.tosa"
    )
    assert [function.name for function in methods(load_module(path))] == ["a", "b"]
    whole = path.read_bytes()
    for size in range(0, len(whole) - 64, 7):
        path.write_bytes(whole[:size])
        with pytest.raises(fxdsl.CompileError, match="cannot read"):
            load_module(path)


def movement(x, index):
    wide = torch.nn.functional.interpolate(x, size=(7, 5), mode="bilinear")
    spread = torch.nn.functional.conv_transpose2d(x, torch.ones(2, 3, 3, 2).cumsum(2), stride=2)
    padded = torch.nn.functional.pad(x.flip(1)[..., 1:3], (1, 2), value=3).repeat(1, 2, 1, 1)
    picked = x.flatten(0, 1).gather(1, index.expand(2, 4)[:, :2, None].expand(2, 2, 4))
    integers = (x * 9).int() >> 1, x.argmax(1).int(), (x > 0).any(2)
    return wide, spread, padded, picked, x[0, 0][index], -x @ x, x.prod(1), integers


@pytest.mark.parametrize("name", ["float", "control", "state", "movement"])
def test_raising_to_nn_keeps_the_results(name):
    others = {"movement": (Call(movement), [torch.randn(1, 2, 4, 4), torch.tensor([3, 0, 2, 2])])}
    model, inputs, *_ = (MODELS | others)[name]
    module = fxdsl.compile(model, tuple(inputs), target="tosa", check=False).module.clone()
    RAISE_TOSA(module)
    verify(module)
    assert {op.kind.dialect for op in all_ops(module)} == {"nn"}
    interpreter, original = Interpreter(module), copy.deepcopy(model)
    for _ in range(2):  # the second call shows the state
        with torch.no_grad():
            expected = original(*inputs)
        assert_matches(expected, interpreter.run(stored(inputs, function_named(module))), 100)


@pytest.mark.parametrize(
    ("name", "target", "scheme", "sqnr"),
    [
        ("float", "qnn", None, 50),
        pytest.param("float", "ethos-u85-256", "int8", 20, marks=pytest.mark.slow),
        ("int8", "ethos-u85-256", None, 20),
        pytest.param("float", "vgf", None, 100, marks=pytest.mark.slow),
    ],
)
def test_upstream_text_compiles_for_other_targets(name, target, scheme, sqnr):
    model, inputs, own_scheme = MODELS[name]
    text = through(VALIDATE, generic(compile_for("tosa", model, inputs, own_scheme).module))
    module = read(text)
    arrays = stored(inputs, function := function_named(module))
    options = {"quantize": scheme, "calibration": [inputs]} if scheme else {}
    [result] = fxdsl.compile(module, target=target, **options).run_arrays(arrays)
    assert_matches(eager(model, inputs), real_values(result, function.outputs[0].type), sqnr)


def test_raising_refuses_fixed_point():
    module = compile_for("tosa", *MODELS["int8"]).module
    with pytest.raises(fxdsl.CompileError, match=r"tosa\.rescale.*nn has no op"):
        fxdsl.compile(module, target="qnn")


FOREIGN = (Path(__file__).parents[2] / "dialects/text/samples/upstream.mlir").read_text()


@pytest.mark.parametrize(("flag", "expected"), [(True, [2, 3, 1, 2, 0, 1]), (False, [7] * 6)])
def test_another_tools_tosa_runs_and_raises(flag, expected):
    module, inputs = read(FOREIGN.encode()), [np.array([[2, 0]], np.int32), np.array(flag)]
    assert fxdsl.compile(module, target="tosa").run_arrays(inputs)[0].ravel().tolist() == expected
    RAISE_TOSA(module)
    assert Interpreter(module).run(inputs)[0].ravel().tolist() == expected


def test_the_commands_take_upstream_text_and_tosa_files(run):  # noqa: F811
    Path("theirs.mlir").write_text(FOREIGN.replace("\n", "\r\n"), "utf-8-sig")
    np.savez("in.npz", np.array([[2, 0]]), np.array(True))
    run("fxdsl compile theirs.mlir -t tosa -o a.tosa").succeeds()
    assert "nn.gather" in run("fxdsl-opt a.tosa -p raise-tosa").succeeds().out
    run("fxdsl-opt a.tosa --mlir-print-op-generic -o generic.mlir").succeeds()
    through(VALIDATE, Path("generic.mlir").read_bytes())
    run("fxdsl compile a.tosa -t tosa -o b.tosa").succeeds()
    for model in ("theirs.mlir", "generic.mlir", "b.tosa"):
        run(f"fxdsl run {model} --inputs in.npz -o out.npy").succeeds()
        assert np.load("out.npy").ravel().tolist() == [2, 3, 1, 2, 0, 1]
    run("fxdsl compile a.tosa -t ethos-u85-256 -o a.pte").is_refused("Ethos-U has no floats")


@pytest.mark.parametrize("exponent", [2, 3, -1, 13])
def test_an_integer_power_takes_a_negative_base(exponent):
    text = f"""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
      %0 = "tosa.const"() <{{values = dense<{exponent}.0> : tensor<1xf32>}}> : () -> tensor<1xf32>
      %1 = tosa.pow %x, %0 : (tensor<2xf32>, tensor<1xf32>) -> tensor<2xf32>
      return %1 : tensor<2xf32>
    }}"""
    x = np.array([-2, 0.5], np.float32)
    assert_matches([x**exponent], ReferenceModel(write(read(text.encode()))).run([x]), np.inf)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tosa.gather", "tosa.gater", ":6:10: tosa-opt: custom op 'tosa.gater' is unknown"),
        ("%flag: tensor<i1>", "%flag: tensor<i1>, %x: tensor<f64>", ":3:3: TOSA has no float64"),
        ("1x2xi64", "?x2xi64", ":3:3: a size is `\\?`"),
    ],
)
def test_errors_in_upstream_text_name_its_line(old, new, message):
    with pytest.raises(fxdsl.CompileError, match=message):
        read(FOREIGN.replace(old, new).encode())


@pytest.mark.slow
def test_iree_gives_pytorchs_results(compiled, request):
    if compiled[1] is MODELS["a16w4"][0]:
        reason = "IREE 3.14 differs from Arm's reference model on a negative i48 bias"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    compiler, runtime = pytest.importorskip("iree.compiler"), pytest.importorskip("iree.runtime")
    artifact, model, inputs = compiled
    flags = ["--iree-llvmcpu-target-cpu=generic", "--iree-llvmcpu-stack-allocation-limit=262144"]
    text = generic(artifact.module)
    binary = compiler.compile_str(text, target_backends=["llvm-cpu"], extra_args=flags)
    forward = runtime.load_vm_flatbuffer(binary, driver="local-sync").forward
    function, original = function_named(artifact.module), copy.deepcopy(model)
    arrays = stored(inputs, function)
    for _ in range(2):  # the second call shows the state
        results = forward(*map(signed, arrays))
        results = results if isinstance(results, tuple) else [results]
        held = [
            np.array(y.to_host()).view(v.type.storage) for y, v in zip(results, function.outputs)
        ]
        real = [v.quant.dequantize(y) if v.quant else y for y, v in zip(held, function.outputs)]
        with torch.no_grad():
            assert_matches(original(*inputs), real, 20 if function.outputs[0].quant else 90)
