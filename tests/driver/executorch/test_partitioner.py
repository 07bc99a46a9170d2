"""`fxdsl.Partitioner` in ExecuTorch's own flow."""

from dataclasses import replace

import pytest
import torch
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.lowered_backend_module import get_lowered_submodules
from torch import nn

import fxdsl
from fxdsl.dialects import nn as ops
from fxdsl.lowering.rules import RuleSet, rule
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.target import load as load_qnn
from fxdsl.targets.qnn.target import make_target
from fxdsl.targets.tosa.target import load as load_tosa
from tests.support import Call, assert_matches, eager, export


def lower(model, inputs, target, **arguments):
    partitioner = fxdsl.Partitioner(target, **arguments)
    edge = to_edge_transform_and_lower(export(model, inputs), partitioner=[partitioner])
    return edge, partitioner.report()


def delegates(edge):
    return [module for _, module, _ in get_lowered_submodules(edge.exported_program().graph_module)]


def cpu_ops(edge):
    calls = (node for node in edge.exported_program().graph.nodes if node.op == "call_function")
    names = [node.target.__name__ for node in calls]
    return [name for name in names if name not in ("getitem", "executorch_call_delegate")]


def run_on_htp(edge, *inputs):
    return load_qnn(edge.to_executorch().buffer, ".pte").run([x.numpy() for x in inputs])


class Block(nn.Module):
    def __init__(self, between=None):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.linear, self.between = nn.RMSNorm(8), nn.Linear(8, 8), between

    def forward(self, x):
        y = self.linear(self.norm(x)) + torch.arange(8)
        return self.linear(self.between(y) if self.between else y) + x.tanh()


def in_float64(x):
    return x.double().exp().float()


def test_a_whole_model_is_one_delegate_with_its_composites():
    model, x = Block(), torch.randn(2, 8)
    model.register_buffer("offset", torch.ones(8), persistent=False)
    model.between = lambda y: y + model.offset
    program, partitioner = export(model, (x,)), fxdsl.Partitioner("tosa")
    edge = to_edge_transform_and_lower(program, partitioner=[partitioner])
    report = partitioner.report()
    assert list(program.constants) == ["offset"]
    (delegate,) = delegates(edge)
    assert (delegate.backend_id, cpu_ops(edge), report["cpu"]) == ("TOSABackend", [], [])
    assert {delegate.backend_id} == {"TOSABackend"}
    assert "aten.rms_norm" in str(delegate.original_module.graph)
    actual = load_tosa(delegate.processed_bytes, ".tosa").run([x.numpy()])
    assert_matches(eager(model, (x,)), actual, 100)


def test_what_the_target_lacks_stays_on_the_cpu_beside_a_backend_of_the_same_name():
    class QnnBackend(BackendDetails):
        @staticmethod
        def preprocess(edge_program, compile_specs):
            raise AssertionError("another package's backend was called")

    model, x = Block(in_float64), torch.randn(2, 8)
    edge, report = lower(model, (x,), "qnn")
    assert [delegate.backend_id for delegate in delegates(edge)] == [QnnBackend.__name__] * 2
    assert report["partitions"] == 2
    assert [op["op"] for op in report["cpu"]] == cpu_ops(edge)
    assert all("float64" in op["reason"] and __file__ in op["source"] for op in report["cpu"])
    assert_matches(eager(model, (x,)), run_on_htp(edge, x), 40)


def test_no_part_is_empty_or_without_inputs():
    def model(x):
        return in_float64(in_float64(x.view(2, 4)).t()).flatten(), torch.arange(3.0).exp()

    x = torch.rand(8)
    edge, _ = lower(model, (x,), "qnn")
    assert delegates(edge) == []
    assert_matches(model(x), run_on_htp(edge, x), 40)


def test_to_backend_on_a_method_of_another_name():
    model, x = Block(), torch.randn(2, 8)
    edge = to_edge({"decode": export(model, (x,))}).to_backend(fxdsl.Partitioner("qnn"))
    assert edge.exported_program("decode").state_dict == {}
    assert_matches(eager(model, (x,)), run_on_htp(edge, x), 40)


def test_channels_last_tensors_are_read_as_they_lie_in_memory():
    model = nn.Conv2d(3, 4, 1)
    x = torch.randn(1, 3, 2, 5).to(memory_format=torch.channels_last)
    (delegate,) = delegates(lower(model, (x,), "tosa")[0])
    (y,) = load_tosa(delegate.processed_bytes, ".tosa").run([x.permute(0, 2, 3, 1).numpy()])
    assert_matches(eager(model, (x,)).permute(0, 2, 3, 1), y, 100)


def test_a_branch_or_loop_is_delegated_whole_or_not_at_all():
    def model(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,))

    def loop(x):
        return torch.while_loop(lambda y: y.sum(0) < 9, lambda y: (y * 2,), (x.exp(),))

    assert cpu_ops(lower(model, (torch.ones(2),), "tosa")[0]) == []
    assert cpu_ops(lower(loop, (torch.ones(2),), "vgf")[0])[0] == "while_loop"


@pytest.mark.parametrize("target", ["ethos-u55-128", "vgf"])
def test_a_quantized_model(target):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    x = torch.randn(1, 3, 6, 6)
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    model = export(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 2, 1)), (x,)).module()
    model = prepare_pt2e(model, xnnpack.XNNPACKQuantizer().set_global(config))
    model(x)
    edge, _ = lower(convert_pt2e(model), (x,), target)
    (delegate,) = delegates(edge)
    assert delegate.backend_id == ("VgfBackend" if target == "vgf" else "EthosUBackend")
    conversions = [f"quantized_decomposed.{way}quantize_per_tensor.default" for way in ("", "de")]
    assert cpu_ops(edge) == ([] if target == "vgf" else conversions)


@pytest.mark.slow
def test_it_lives_beside_the_arm_backend():
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    program, files = export(model, (x,)), []
    for partitioner in fxdsl.Partitioner("tosa"), TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP")):
        (delegate,) = delegates(to_edge_transform_and_lower(program, partitioner=[partitioner]))
        files.append(delegate.processed_bytes)
        assert_matches(eager(model, (x,)), load_tosa(files[-1], ".tosa").run([x.numpy()]), 100)
    assert files[0] != files[1]


def test_a_buffer_that_another_method_writes_is_no_constant():
    total = torch.ones(2)
    reader = Call(lambda x, total: x * total, total=total)
    writer = Call(lambda x, total: total.add_(x) * 2, total=total)
    programs = {"read": export(reader, [total + 1]), "write": export(writer, [total + 1])}
    edge = to_edge_transform_and_lower(programs, partitioner=[fxdsl.Partitioner("tosa")])
    assert list(edge.exported_program("read").state_dict) == ["total"]


def test_a_buffer_starts_from_its_value():
    model, x = Call(lambda x, total: total.add_(x) * 2, total=torch.full([2], 100.0)), torch.ones(2)
    assert_matches(eager(model, (x,)), run_on_htp(lower(model, (x,), "qnn")[0], x), 50)


def test_tensors_bind_in_executorchs_order_and_are_proven_on_real_values():
    def model(a, b, c):
        late = (c.exp() + b).log()
        return in_float64(late) - a, b * 3, late

    inputs = torch.rand(2), torch.rand(3, 2), torch.rand(1)
    edge, report = lower(model, inputs, "qnn")
    assert_matches(model(*inputs), run_on_htp(edge, *inputs), 45)
    proven = report["proof"]["methods"].values()
    assert [part["calls"][0]["input"] for part in proven] == ["example input"] * 2


def test_channels_last_tensors_on_htp():
    model, x = nn.Conv2d(3, 4, 1), torch.randn(1, 3, 2, 5).to(memory_format=torch.channels_last)
    assert_matches(eager(model, (x,)), run_on_htp(lower(model, (x,), "qnn")[0], x), 45)


def test_a_wrong_delegate_is_never_made_unless_the_check_is_off():
    @rule(ops.sin)
    def lower_sin_wrongly(x, op):
        return qnn.Cos(x, out=op.output.type)

    base, x = make_target("qnn"), torch.rand(8)
    target = replace(base, rules=RuleSet.of("mine", lower_sin_wrongly, base.rules))
    edge, report = lower(torch.sin, (x,), target, check=False)
    assert_matches(x.cos(), run_on_htp(edge, x), 40)
    assert report["proof"]["unproven"] == ["nothing was run, since check=False"]
    with pytest.raises(fxdsl.CompileError, match="lower-sin-wrongly"):
        lower(torch.sin, (x,), target)


def test_a_composite_that_htps_validator_refuses_is_decomposed_for_the_cpu():
    @rule(ops.softmax)
    def lower_softmax_on_any_axis(x, axis, op):
        return qnn.Softmax(x, axis=axis, out=op.output.type)

    base, x = make_target("qnn"), torch.randn(3, 4)
    target = replace(base, rules=RuleSet.of("mine", lower_softmax_on_any_axis, base.rules))
    edge, _ = lower(lambda x: x.exp().softmax(0), (x,), target, check=False)
    assert cpu_ops(edge) == ["aten._softmax.default"]
    assert_matches(x.exp().softmax(0), run_on_htp(edge, x), 40)


def test_samples_serve_where_executorch_has_no_examples():
    x = torch.randn(2, 8)
    partitioner = fxdsl.Partitioner("qnn", samples=((x + n,) for n in range(3)))
    to_edge(export(Block(), (x,))).to_backend(partitioner)
    (proven,) = partitioner.report()["proof"]["methods"].values()
    assert [call["input"] for call in proven["calls"]] == ["given input"] * 3
    with pytest.raises(fxdsl.CompileError, match="none of the samples"):
        lower(Block(), (x,), "qnn", samples=[(x[0],)])


def test_options_reach_the_delegate():
    edge, _ = lower(torch.tanh, (torch.ones(2),), "qnn", options={"performance_mode": "balanced"})
    reread = fxdsl.Partitioner(delegates(edge)[0].compile_specs)
    assert reread.target.options.performance_mode == "balanced"
    with pytest.raises(fxdsl.CompileError, match="cannot change the model's types"):
        fxdsl.Partitioner("qnn", options={"io": "float16"})
