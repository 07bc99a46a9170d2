"""Each of these fails when a private name of PyTorch stops meaning what we take it for."""

import io
import re
from pathlib import Path
from traceback import FrameSummary
from types import SimpleNamespace

import torch

import fxdsl.frontend
from fxdsl.frontend import serde
from fxdsl.frontend import torch_internals as internals
from tests.support import export

ADD, X = torch.ops.aten.add, torch.ones(4, 2)


class Even(torch.nn.Module):
    def forward(self, x, y):
        return x + 1 if x.shape[0] % 2 == 0 else x, y


def test_ops():
    assert [*map(internals.qualified_name, (ADD, ADD.Tensor))] == ["aten::add", "aten::add.Tensor"]
    assert internals.schema_of(torch.ops.aten.add_.Tensor).is_mutable
    assert internals.unwrapped_op(SimpleNamespace(_op=ADD.Tensor)) is ADD.Tensor
    assert internals.registered_decomposition(torch.ops.aten.glu.default)(X).shape == (4, 1)


def test_fake_tensors_are_wrappers():
    with internals.fake_tensor_mode():
        assert internals.is_wrapper(torch.empty(2) + X)
    assert not internals.is_wrapper(torch.nn.Parameter(X))


def test_programs():
    axes = [{0: torch.export.Dim.AUTO}, {0: torch.export.Dim("rows")}]
    program = torch.export.export(Even(), (X, torch.ones(3)), dynamic_shapes=axes)
    assert any("% 2" in guard for guard in internals.guards_of(program))
    assert "rows" in internals.symbol_names([*program.graph.nodes][1].meta["val"].shape[0])
    again = internals.with_graph(program, program.graph_module, program.graph_signature)
    assert again is not program and again.range_constraints == program.range_constraints


def test_a_loaded_program_is_known_by_its_metadata():
    torch.export.save(program := export(torch.relu, [X]), file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue()))
    assert [*map(internals.was_loaded, (program, loaded))] == [False, True]


def test_frames_can_be_chosen_and_vmap_leaves_markers():
    with internals.recording_frames(lambda: [FrameSummary("chosen.py", 7, "helper")]):
        program = export(torch.vmap(torch.relu), [X])
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    assert all('"chosen.py", line 7' in node.meta["stack_trace"] for node in calls)
    assert [node.name for node in calls if not internals.is_vmap_marker(node.target)] == ["relu"]


def test_the_serializer():
    assert serde.dtype_numbered(7) == torch.float32
    assert "_operator.add" in serde.size_functions()


def test_private_names_have_no_other_home():
    for file in Path(fxdsl.frontend.__file__).parent.rglob("*.py"):
        if file.name not in ("torch_internals.py", "serde.py"):
            assert not re.search(
                r"(from|import) torch[\w.]*(\._| import _)|\._schema", file.read_text()
            ), file
