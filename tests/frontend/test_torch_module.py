"""`to_torch`, and the `torch.compile` backend on it."""

import copy
import pickle

import numpy as np
import pytest
import torch

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.kinds import define_op
from fxdsl.dialects.text.parser import parse_module
from fxdsl.driver.torch_backend import backend
from fxdsl.frontend.torch_module import to_torch
from fxdsl.lowering.rules import rule
from tests.support import Call, assert_matches, eager, export


def network():
    layers = [torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.BatchNorm2d(8), torch.nn.ReLU()]
    layers += [torch.nn.MaxPool2d(2), torch.nn.Flatten(2), torch.nn.LayerNorm(16)]
    return torch.nn.Sequential(*layers, torch.nn.Linear(16, 4), torch.nn.GELU()).eval()


def with_its_export(converted, inputs):
    """The module, and what `torch.export` makes of it, each with its own state."""
    return converted, torch.export.export(copy.deepcopy(converted), tuple(inputs)).module()


@pytest.mark.parametrize("passes", [[], "canonicalize,optimize-layout,decompose"])
def test_any_stage_gives_the_models_results(passes):
    model, x = network(), torch.randn(2, 3, 8, 8)
    module = fxdsl.import_program(export(model, [x]))
    fxdsl.run_pipeline(module, passes)
    for converted in with_its_export(to_torch(module), [x]):
        assert_matches(eager(model, [x]), converted(x), 100)


def test_it_is_an_ordinary_module_with_its_own_weights():
    model, x = torch.nn.Linear(4, 2), torch.randn(3, 4)
    expected, converted = eager(model, [x]), to_torch(fxdsl.import_program(export(model, [x])))
    assert torch.equal(converted.train().eval()(input=x), expected)
    assert torch.equal(pickle.loads(pickle.dumps(converted))(x), expected)
    strict = torch.export.export(converted, (x,), strict=True)
    assert torch.equal(fxdsl.compile(strict, target="tosa").run(x).round(), expected.round())
    with pytest.raises(AssertionError, match=r"input must have the shape \[3, 4\]"):
        converted(torch.randn(5, 4))
    for buffer in converted.buffers():
        buffer.zero_()
    assert torch.equal(eager(model, [x]), expected)


def test_quantized_ir_rounds_as_the_interpreter_does(tmp_path):
    model, x = network(), torch.randn(2, 3, 8, 8)
    module = fxdsl.import_program(export(model, [x]))
    np.savez(tmp_path / "x.npz", x.numpy())
    fxdsl.run_pipeline(module, f"canonicalize,quantize{{calibration={tmp_path / 'x.npz'}}}")
    for converted in with_its_export(to_torch(module), [x]):
        assert_matches(interpret(module, x.numpy()), converted(x), 60)
        assert any(buffer.dtype == torch.int8 for buffer in converted.buffers())


def test_state_written_inputs_and_control_flow():
    def step(x, count, total, weight):
        before = total.clone()
        total.add_(torch.cond(x.sum() > 0, lambda v: v * weight + 1, torch.cos, (x,)))
        _, doubled = torch.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * 2), (count, x))
        x.mul_(3)
        return before, doubled + total

    model = Call(step, total=torch.ones(3), weight=torch.randn(3))
    inputs = [torch.ones(3), torch.tensor(1)]
    module = fxdsl.import_program(export(copy.deepcopy(model), inputs))
    fxdsl.run_pipeline(module, "canonicalize")
    for converted in with_its_export(to_torch(module), inputs):
        original = copy.deepcopy(model)
        for sign in (1.0, -1.0, 1.0):
            ours, theirs = ([torch.full([3], sign), torch.tensor(1)] for _ in range(2))
            assert_matches((original(*theirs), theirs), (converted(*ours), ours), 100)


def test_symbolic_sizes_stay_symbolic():
    model = Call(lambda x: (x.reshape(-1, 2)[1:] + 1).softmax(0))
    shapes = (({0: 2 * torch.export.Dim("n", min=2)},),)
    program = torch.export.export(model, (torch.randn(6, 4),), dynamic_shapes=shapes)
    converted = to_torch(fxdsl.import_program(program))
    for x in (torch.randn(4, 4), torch.randn(30, 4)):
        assert_matches(model(x), converted(x), 100)


def test_methods_share_their_state():
    def method(name, op):
        return f"""func.func @{name}(%x: tensor<f32>) -> tensor<f32> {{
          %0 = nn.read_state dense<2.0> {{name = "total"}} : tensor<f32>
          %1 = {op} %0, %x : tensor<f32>
          nn.write_state %1 {{name = "total"}}
          func.return %1 : tensor<f32>
        }}"""

    both = to_torch(parse_module(method("plus", "nn.add") + method("times", "nn.mul")))
    x = torch.tensor(3.0)
    assert [both(x).item(), both.times(x).item(), both.plus(x).item()] == [5, 15, 18]


@define_op("test.cube", lambda x, factor: x.type)
def cube(x, *, factor: float):
    return factor * x**3


def test_an_op_with_only_a_reference_implementation_exports():
    text = """func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = test.cube %x {factor = 0.5} : tensor<2xf32>
      func.return %0 : tensor<2xf32>
    }"""
    x = torch.tensor([2.0, 4.0])
    for converted in with_its_export(to_torch(parse_module(text)), [x]):
        assert converted(x).tolist() == [4, 32]


def test_lowered_ir_is_refused():
    module = fxdsl.import_program(export(torch.exp, [torch.ones(2)]))
    fxdsl.run_pipeline(module, "lower-for{target=tosa}")
    with pytest.raises(fxdsl.CompileError, match=r"tosa\.exp.*before it is lowered"):
        to_torch(module)


def test_torch_compile_runs_the_model_at_each_size_and_refuses_gradients():
    model = network()
    compiled = torch.compile(model, backend=backend)
    for batch in (2, 3):
        x = torch.randn(batch, 3, 8, 8)
        assert_matches(eager(model, [x]), (result := compiled(x)).detach(), 100)
    with pytest.raises(fxdsl.CompileError, match="for inference"):
        result.sum().backward()


def test_torch_compile_applies_the_users_rule():
    @rule(nn.sin)
    def sine_to_cosine(x):
        return nn.cos(x)

    x = torch.randn(3)
    compiled = torch.compile(
        lambda x: x.sin(), backend=backend, options={"passes": [sine_to_cosine]}
    )
    assert torch.equal(compiled(x), x.cos())


@pytest.mark.parametrize("norm_first", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_torch_compile_takes_the_transformer_fast_paths(norm_first):
    options = {"batch_first": True, "norm_first": norm_first, "activation": "gelu"}
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, **options).eval()

    def model(x, padding):
        causal = torch.ones(4, 4, dtype=torch.bool).triu(1)
        return layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, attn_mask=causal)

    x, padding = torch.randn(2, 4, 8), torch.arange(4) > torch.tensor([[1], [2]])
    with torch.no_grad():
        assert_matches(model(x, padding), torch.compile(model, backend=backend)(x, padding), 100)
