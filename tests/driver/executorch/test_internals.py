"""What we assume of ExecuTorch's private names. Each test fails when one stops holding."""

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.lowered_backend_module import get_lowered_submodules
from torch import nn

import fxdsl
from fxdsl.driver.executorch import internals
from fxdsl.driver.executorch.partitioner import FxdslBackend
from fxdsl.targets.pte import Delegate
from fxdsl.targets.pte.reader import Program
from tests.support import Call, export


class Spy(Partitioner):
    """Calls `look` with the program that ExecuTorch shows it, and delegates what that tags."""

    def __init__(self, look):
        super().__init__()
        self.look = look

    def partition(self, exported_program):
        return PartitionResult(exported_program, self.look(exported_program) or {})


def test_the_fake_weights_that_a_partitioner_sees_lead_back_to_the_real_ones():
    edge, seen = to_edge(export(nn.Linear(2, 2), [torch.ones(2)])), {}

    def look(program):
        seen["fake"] = type(program.state_dict["weight"]).__name__
        internals.restore_weights(program)
        seen["real"] = program.state_dict["weight"]

    real = edge.exported_program().state_dict["weight"]
    edge.to_backend(Spy(look))
    assert seen["fake"] == "FakeTensor"
    assert seen["real"] is real


def test_a_weight_that_was_never_real_is_refused():
    program = export(nn.Linear(2, 2), [torch.ones(2)])
    with next(iter(program.graph.nodes)).meta["val"].fake_mode:
        program.state_dict["weight"] = torch.ones(2, 2)
    with pytest.raises(fxdsl.CompileError, match="'weight' has no data"):
        internals.restore_weights(program)


def test_our_class_compiles_for_a_backend_of_another_name_and_sets_its_specs():
    def look(program):
        for node in program.graph.nodes:
            if node.op == "call_function":
                node.meta["delegation_tag"] = "all"
        delegate = Delegate("Theirs", b"blob", {"key": b"value"})
        specs = internals.PendingSpecs("Theirs", FxdslBackend, lambda program, method: delegate)
        return {"all": DelegationSpec(specs.backend, specs)}

    edge = to_edge(export(torch.tanh, [torch.ones(2)])).to_backend(Spy(look))
    ((_, lowered, _),) = get_lowered_submodules(edge.exported_program().graph_module)
    assert {lowered.backend_id} == {"Theirs"}
    assert (lowered.processed_bytes, lowered.compile_specs) == (
        b"blob",
        [CompileSpec("key", b"value")],
    )
    (delegate,) = edge.to_executorch().executorch_program.execution_plan[0].delegates
    assert (delegate.id, delegate.compile_specs[0].value) == ("Theirs", b"value")


def test_a_marked_buffer_keeps_its_value_in_the_file():
    from executorch.exir import ExecutorchBackendConfig

    model = Call(lambda x, total: total.add_(x) * 2, total=torch.tensor([100.0]))
    edge = to_edge(export(model, [torch.ones(1)]), compile_config=internals.unchecked_edge_config())
    edge = edge.to_backend(Spy(lambda p: internals.keep_initial_value(next(iter(p.graph.nodes)))))
    config = ExecutorchBackendConfig(emit_mutable_buffer_names=True)
    program = Program(edge.to_executorch(config).buffer)
    assert program.initial_value(program.methods["forward"].buffers["total"]).tolist() == [100]


def test_a_program_can_have_its_own_constants():
    program = export(lambda x: x + torch.tensor([1.0, 2.0]), [torch.ones(2)])
    shared = program.constants
    internals.own_constants(program)
    program.constants.clear()
    assert shared


def test_the_runtime_lists_its_kernels():
    assert {"aten::add.out", "aten::copy_", "aten::index_put_"} <= set(internals.kernel_names())
