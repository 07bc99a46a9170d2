"""Whole programs: their forms, weights, locations, signatures and refusals."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl
from fxdsl.dialects import nn as ops
from fxdsl.dialects.errors import Unsupported
from fxdsl.dialects.function import all_ops, function_named, functions, verify
from fxdsl.frontend.importer import ProgramImporter
from fxdsl.frontend.locations import node_at
from fxdsl.frontend.programs import as_program
from fxdsl.frontend.table import imports
from fxdsl.frontend.tensors import to_numpy, to_torch
from tests.cases import CASES, MUTATING
from tests.support import FORMS, Call, assert_interprets, export, op_counts

X = torch.arange(-5.0, 7.0).reshape(3, 4)


def imported(model, *inputs, form="exported", decibels=90):
    module = fxdsl.import_program(export(model, inputs, form))
    verify(module)
    assert_interprets(module, model, inputs, decibels)
    return module


@pytest.mark.parametrize("name", sorted(CASES.keys() - MUTATING))
def test_cases(name):
    model, inputs = CASES[name]()
    imported(model, *inputs, decibels=60)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_imports_and_is_left_unchanged(form):
    layers = nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3), nn.ReLU(inplace=True), nn.LayerNorm(4)
    model, x = nn.Sequential(*layers, nn.Dropout(), nn.Linear(4, 2)).eval(), X[None]
    program = export(lambda x: model(x.double().float().clone()), [x], form)
    before = str(program)
    assert_interprets(fxdsl.import_program(program), model, [x])
    assert str(program) == before


def test_weights_are_handles_and_tied_ones_are_one():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)).bfloat16()
    model[1].weight = model[0].weight
    module = imported(model, X.bfloat16(), decibels=40)
    first, second = (op.inputs[1].constant for op in all_ops(module) if op.kind is ops.linear)
    assert first is second
    assert first.name.endswith(".weight")
    assert first.array.ctypes.data == model[0].weight.data_ptr()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.int64])
def test_tensors_convert_without_a_copy(dtype):
    tensor = X.to(dtype).T
    again = to_torch(to_numpy(tensor))
    assert torch.equal(again, tensor)
    assert again.data_ptr() == tensor.data_ptr()


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(4, 2)])

    def forward(self, pixels):
        return self.blocks[0](pixels)


def test_locations_name_the_users_line_and_the_module():
    function = function_named(imported(Outer(), X))
    source, line = function.outputs[0].producer.source, inspect.getsourcelines(Outer.forward)[1] + 1
    assert (source.file, source.line, source.module) == (__file__, line, "blocks.0")
    assert function.inputs[0].name_hint == "pixels"


def helper(x):
    return torch.special.airy_ai(x)


class Helped(nn.Module):
    def forward(self, x):
        return helper(x + 1)


class Unnamed(nn.Module):
    forward = staticmethod(helper)


class InBranch(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, helper, torch.neg, [x])


@pytest.mark.parametrize("model", [Helped(), Unnamed(), InBranch()])
def test_a_refusal_cites_the_innermost_line(model):
    with pytest.raises(Unsupported) as caught:
        fxdsl.import_program(as_program(model, (X,)))
    place = caught.value.refusals[0].location
    assert (place.file, place.line) == (__file__, inspect.getsourcelines(helper)[1] + 1)


def test_threads_export_and_import_side_by_side():
    def work(seed):
        model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)), nn.Softsign(), nn.GLU())
        return model, fxdsl.import_program(as_program(model, (X[: 1 + seed % 3],)))

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(8)))
    for seed, (model, module) in enumerate(results):
        assert_interprets(module, model, [X[: 1 + seed % 3]])


class Difference(nn.Module):
    def forward(self, x, a, b):
        return x * a - b


def test_keywords_are_never_swapped():
    model, a, b = Difference(), X + 1, X * 3
    program = torch.export.export(model, (X,), {"b": b, "a": a})
    run = fxdsl.compile(program, target="tosa", check=False).run
    for result in (run(X, a=a, b=b), run(X, a, b=b), run(b=b, x=X, a=a)):
        assert torch.equal(result, model(X, a, b))
    with pytest.raises(fxdsl.CompileError, match="'b' and 'a' were exported as keywords"):
        run(X, a, b)


def unsupported(x):
    first = torch.special.airy_ai(x)
    second = torch.nonzero(x).float().sum()
    return torch.relu(first) + second + torch.rand_like(x), x.to(torch.float8_e5m2)


def test_all_refusals_come_at_once():
    with pytest.raises(Unsupported) as caught:
        fxdsl.import_program(export(unsupported, [X]))
    text = str(caught.value)
    assert "aten.special_airy_ai.default(float32[3, 4]) -> float32[3, 4]" in text
    for reason in ("depends on the values", "is random", "float8_e5m2"):
        assert reason in text
    assert "relu" not in text


def test_a_partitioner_can_tell_nodes_apart():
    importer = ProgramImporter(export(lambda x: torch.special.airy_ai(x).relu() * 2, [X]))
    assert [node.name for node in importer.refusals] == ["special_airy_ai"]
    fxdsl.run_pipeline(importer.module, "canonicalize")
    origins = {op.name: node_at(op.source).name for op in all_ops(importer.module)}
    assert (origins["nn.clamp"], origins["nn.mul"]) == ("relu", "mul")


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(4)])
def test_training_mode_is_refused(layer):
    with pytest.raises(Unsupported, match=r"\.eval\(\)"):
        fxdsl.import_program(export(layer, [X]))


def test_an_op_without_entry_runs_on_constants():
    def model(x):
        picked = torch.nonzero(torch.arange(4) % 2)[:, 0]
        return x[:, picked] * torch.special.airy_ai(torch.arange(3.0) + 1)[:, None]

    imported(model, X)


@torch.library.custom_op("fxdsl_test::swish", mutates_args=())
def swish(x: torch.Tensor, beta: float) -> torch.Tensor:
    return x * torch.sigmoid(x * beta)


swish.register_fake(lambda x, beta: torch.empty_like(x))


def test_a_custom_op_takes_an_entry_which_is_checked():
    program = export(lambda x: swish(x, 2.0), [X])
    imports(torch.ops.fxdsl_test.swish)(lambda x, beta: ops.sum(x, axes=[0]))
    with pytest.raises(Unsupported, match="gives tensor<1x4xf32>, but PyTorch gives"):
        fxdsl.import_program(program)
    imports(torch.ops.fxdsl_test.swish)(lambda x, beta: x * ops.sigmoid(x * beta))
    assert_interprets(fxdsl.import_program(program), lambda x: swish(x, 2.0), [X])


def test_autocast_and_grad_mode_are_inlined():
    def model(x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            low = F.linear(x * 0.37, x), torch.einsum("ij,kj->ik", x * 0.37, x)
            with torch.autocast("cpu", enabled=False):
                return low, x @ x.T

    imported(model, X)


class Signature(nn.Module):
    def forward(self, pair, count, unused, *, named):
        total = pair[0] * count + pair[1]["b"] - named
        return {"twice": (total, total), "through": named, "fixed": torch.ones(2), "none": None}


def test_inputs_and_outputs_keep_their_flat_order():
    from fxdsl.dialects.interpreter import interpret

    program = torch.export.export(Signature(), ((X, {"b": X + 1}), 3, X[0]), {"named": X + 2})
    results = interpret(fxdsl.import_program(program), *map(to_numpy, (X, X + 1, X[0], X + 2)))
    for got, want in zip(results, [X * 3 - 1, X * 3 - 1, X + 2, torch.ones(2)], strict=True):
        np.testing.assert_array_equal(got, want)


def branches(x, weight):
    def inner(x):
        return torch.cond(x[0, 0] > 0, torch.sin, torch.cos, [x])

    return torch.cond(x.sum() > 0, lambda x: x * weight, inner, [x])


def test_cond():
    model = Call(branches, weight=X + 1)
    module = imported(model, X)
    assert_interprets(module, model, [-X])
    assert [f.is_private for f in functions(module)] == [True] * 4 + [False]


def test_while_loop():
    def model(x, limit):
        start = torch.tensor(0), x
        return torch.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y * 2 + x), start)

    assert_interprets(imported(model, X, torch.tensor(3)), model, [X, torch.tensor(0)])


def quantized_forms(x, scales, zeros):
    import torchao.quantization.quant_primitives as ao

    q, limits = torch.ops.quantized_decomposed, (-100, 100, torch.int8)
    by_tensor, by_channel = (scales[0, 0], zeros[0, 0], *limits), (scales[:, 0], zeros[:, 0], 0)
    affine = (1, 2), scales, zeros, torch.int8, -8, 7
    stored = q.quantize_per_channel_group(x, scales, zeros, *limits, 2)
    return (
        q.dequantize_per_tensor.tensor(q.quantize_per_tensor.tensor(x, *by_tensor), *by_tensor),
        q.dequantize_per_channel(
            q.quantize_per_channel(x, *by_channel, *limits), *by_channel, *limits
        ),
        q.dequantize_per_channel_group(stored, scales, zeros, *limits, 2, torch.float32),
        ao.dequantize_affine(ao.quantize_affine(x, *affine), *affine),
        stored,
    )


@pytest.mark.parametrize("form", ["exported", "edge"])
def test_quantize_and_dequantize(form):
    scales, zeros = torch.rand(3, 2) + 0.05, torch.randint(-3, 4, (3, 2))
    counts = op_counts(imported(Call(quantized_forms, scales=scales, zeros=zeros), X, form=form))
    assert counts["quant.quantize"] == counts["quant.dequantize"] == 4


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ({"weight": X}, None, "must be an ExportedProgram"),
        (nn.ReLU(), None, "needs example_inputs"),
        (nn.Linear(2, 2), (X,), "cannot export"),
    ],
)
def test_what_is_no_model_is_refused(model, inputs, message):
    with pytest.raises(fxdsl.CompileError, match=message):
        as_program(model, inputs)


def test_weights_without_data_are_refused():
    program = export(nn.Linear(4, 2, device="meta"), [X.to("meta")])
    with pytest.raises(fxdsl.CompileError, match=r"'weight'.*holds data"):
        fxdsl.import_program(program)


def test_a_targets_refusal_names_the_models_own_call():
    def model(x):
        return (x + 1)[x]

    call = r"aten\.index\.Tensor\(int32\[2000\], int32\[2000\]\).*, as "
    with pytest.raises(Unsupported, match=call):
        fxdsl.compile(Call(model), (torch.arange(2000).int(),), target="ethos-u55-128")
