"""C headers, bundled programs and dim orders, read by a C compiler and by ExecuTorch."""

import json
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.targets.pte.reader import Program
from tests.support import Call, assert_matches, eager, export
from tests.targets.pte.stock_runtime import in_stock_runtime


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()), torch.randn(1, 3, 5, 6)


def compile_and_run(folder, header, body, compiler="cc", standard="c11"):
    source = f'#include <stdio.h>\n#include "{header}"\nint main(void) {{ {body} return 0; }}\n'
    (folder / "main.c").write_text(source)
    flags = f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror"
    subprocess.run([compiler, *flags, "main.c", "-o", "main"], cwd=folder, check=True)
    return subprocess.check_output([folder / "main"])


@pytest.mark.parametrize("language", [("cc", "c11"), ("c++", "c++17")])
def test_a_header_holds_the_program_and_what_firmware_needs(language, tmp_path):
    model, x = network()
    artifact = fxdsl.compile(
        model, (x,), target="ethos-u55-128", quantize="int8", calibration=[(x,)], check=False
    )
    for name in ("model.h", "model.pte"):
        artifact.save(tmp_path / name)
    body = r"""
        int shape[] = MODEL_FORWARD_INPUT_0_SHAPE, arenas[] = MODEL_FORWARD_ARENA_SIZES;
        printf("%d %d %d %d %.9g %d\n", (int)((uintptr_t)model_pte % 16), shape[3], arenas[0],
               MODEL_SCRATCH_BYTES, MODEL_FORWARD_OUTPUT_0_SCALE,
               MODEL_FORWARD_OUTPUT_0_ZERO_POINT);
        fwrite(model_pte, 1, sizeof model_pte, stdout);"""
    line, _, data = compile_and_run(tmp_path, "model.h", body, *language).partition(b"\n")
    assert data == (tmp_path / "model.pte").read_bytes()
    report = artifact.report()
    output = report["methods"]["forward"]["outputs"][0]
    arena, scratch = Program(data).methods["forward"].arenas[0], report["vela"]["scratch_bytes"]
    expected = [0, 6, arena, scratch, output["scale"], output["zero_point"]]
    assert np.float32(line.split()).tolist() == np.float32(expected).tolist()
    assert arena >= x.numel() + 4 * 3 * 4


def test_names_stay_text_in_a_header(tmp_path):
    names = ['say "hi" */ é\\n??/\n1', "a.b", "a-b"]
    programs = {name: export(nn.Tanh(), [torch.ones(())]) for name in names}
    fxdsl.compile(programs, target="tosa").save(tmp_path / "2 my-model.H")
    macros = ["SAY_HI_N_1", "A_B", "A_B_X"]
    body = "".join(f'printf("%s|", MODEL_2_MY_MODEL_{macro}_NAME);' for macro in macros)
    assert compile_and_run(tmp_path, "2 my-model.H", body).decode() == "|".join([*names, ""])


def _verify_bundle(runtime, data, methods):
    """The largest output of each method's first case. The runtime raises where one differs."""
    module = runtime._load_bundled_program_from_buffer(data)
    results = [module.verify_result_with_bundled_expected_output(m, 0, 0, 0) for m in methods]
    return [outputs[0].numpy() for outputs in results]


@pytest.mark.parametrize("check", [True, False])
def test_the_stock_runtime_repeats_a_bundled_proof(check, tmp_path):
    model, x = network()
    options = {"quantize": "int8", "calibration": [(x,)], "options": {"io": "quantized"}}
    artifact = fxdsl.compile(model, (x,), target="qnn", check=check, **options)
    artifact.save(path := tmp_path / "model.bpte")
    (stored,) = in_stock_runtime(_verify_bundle, path.read_bytes(), ["forward"])
    real = artifact.signature("forward")[1][0].quant.dequantize(stored)
    assert_matches(eager(model, (x,)), real, 30)

    artifact.proven_calls = {"forward": [([x.numpy()], [real + 1])]}
    artifact.save(path)
    with pytest.raises(fxdsl.CompileError, match="verification failed"):
        in_stock_runtime(_verify_bundle, path.read_bytes(), ["forward"])


def test_a_bundle_of_methods_with_state(tmp_path):
    total, x = torch.tensor([100.0, 200.0]), torch.tensor([1.0, 2.0])
    programs = {
        "write": export(Call(lambda x, total: total.add_(x) * 2, total=total), [x]),
        "read": export(Call(lambda x, total: total * x, total=total), [x]),
    }
    fxdsl.compile(programs, target="qnn").save(path := tmp_path / "model.bpte")
    results = in_stock_runtime(_verify_bundle, path.read_bytes(), list(programs))
    assert_matches([(total + x) * 2, total * x], results, 50)


def test_executorch_decodes_a_bundle(tmp_path):
    from executorch.devtools.bundled_program.serialize import (
        deserialize_from_flatbuffer_to_bundled_program,
    )

    x = torch.tensor([3, 4])
    artifact = fxdsl.compile(Call(lambda x: x * 2), (x,), target="tosa")
    for name in ("model.bpte", "model.pte"):
        artifact.save(tmp_path / name)
    bundle = deserialize_from_flatbuffer_to_bundled_program((tmp_path / "model.bpte").read_bytes())
    assert bundle.program == (tmp_path / "model.pte").read_bytes()
    case = bundle.method_test_suites[0].test_cases[0]
    assert np.frombuffer(case.expected_outputs[0].val.data, np.int32).tolist() == [6, 8]


def test_choices_are_saved_for_a_replay(tmp_path):
    artifact = fxdsl.compile(nn.Tanh(), (torch.ones(2),), target="tosa")
    artifact.save(path := tmp_path / "choices.json")
    assert json.loads(path.read_text()) == artifact.choices


def _forward(runtime, data, x):
    return runtime._load_for_executorch_from_buffer(data).forward([x])[0].numpy()


def test_channels_last_images_reach_the_npu_as_they_lie(tmp_path):
    model, x = network()
    x = x.to(memory_format=torch.channels_last)
    artifact = fxdsl.compile(model, (x,), target="qnn")
    assert "qnn.Transpose" not in artifact.report()["ops"]
    artifact.save(path := tmp_path / "model.pte")
    expected = eager(model, (x,))
    assert_matches(expected, in_stock_runtime(_forward, path.read_bytes(), x), 50)
    assert_matches([expected] * 2, [artifact.run(x), artifact.run(x.contiguous())], 50)
    artifact.save(path := tmp_path / "model.bpte")
    assert_matches(expected, in_stock_runtime(_verify_bundle, path.read_bytes(), ["forward"]), 50)


@pytest.mark.parametrize("target", ["tosa", "ethos-u85-256"])
def test_dim_orders_are_those_that_executorch_declares(target, tmp_path):
    from executorch.exir import to_edge

    conv, x = network()
    model = Call(lambda x, y: (conv(x), y + 1, x.mean((2, 3))))
    model.conv, inputs = conv, (x.to(memory_format=torch.channels_last), x)
    artifact = fxdsl.compile(model, inputs, target=target, quantize="int8", calibration=[inputs])
    assert_matches(eager(model, inputs), artifact.run(*inputs), 20)
    artifact.save(path := tmp_path / "model.pte")
    ours, theirs = (
        [(port.type.shape, port.dim_order) for port in (*method.inputs, *method.outputs)]
        for data in (path.read_bytes(), to_edge(export(model, inputs)).to_executorch().buffer)
        for method in Program(data).methods.values()
    )
    assert ours == theirs
    assert ours[0] == ((1, 3, 5, 6), (0, 2, 3, 1))
