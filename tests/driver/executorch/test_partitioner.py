"""`fxdsl.Partitioner` in ExecuTorch's own flow."""

import pytest
import torch
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.lowered_backend_module import get_lowered_submodules
from torch import nn

import fxdsl
from fxdsl.targets.qnn.target import load as load_qnn
from fxdsl.targets.tosa.target import load as load_tosa
from tests.support import Call, assert_matches, eager, export


def lower(model, inputs, target):
    partitioner = fxdsl.Partitioner(target)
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


def test_a_branch_is_delegated_whole_or_not_at_all():
    def model(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,))

    assert cpu_ops(lower(model, (torch.ones(2),), "tosa")[0]) == []
    assert cpu_ops(lower(model, (torch.ones(2),), "vgf")[0]) == ["cond"]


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
