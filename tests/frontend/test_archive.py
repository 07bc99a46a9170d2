"""A `.pt2` file is data."""

import io
import json
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.frontend.programs import as_program
from tests.support import assert_interprets, assert_matches

X = torch.arange(12.0).reshape(3, 4)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("turned", torch.randn(4, 4).bfloat16().T, persistent=False)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, self.first, self.second, [x]) @ self.turned.float()
        return {"y": nn.functional.gelu(y, approximate="tanh") * torch.tensor([2.0])}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, path = Model(), tmp_path_factory.mktemp("saved") / "my model.pt2"
    program = torch.export.export(model, (X,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.export.save(program, path)
    return model, path


def changed(source, folder, name, change):
    """A copy of the archive, with `change` applied to the bytes of one of its files."""
    path = folder / "changed.pt2"
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            data = old.read(member)
            new.writestr(member, change(data) if member.endswith(name) else data)
    return path


def with_graph(source, folder, change):
    def edit(data):
        described = json.loads(data)
        change(described, described["graph_module"]["graph"])
        return json.dumps(described)

    return changed(source, folder, "models/model.json", edit)


def test_an_ordinary_file_loads(saved):
    model, path = saved
    program = as_program(path)
    assert_matches(model(X), program.module()(*program.example_inputs[0]), 120)
    assert_interprets(fxdsl.import_program(program, {"x_dim0": 2}), model, [X[:2]])
    weights = program.state_dict
    assert weights["first.weight"].data_ptr() == weights["second.weight"].data_ptr()


class Keywords(nn.Module):
    def forward(self, nodes, device, *, metadata, größe):
        return nodes + device * metadata - größe


def test_inputs_may_have_any_name(tmp_path):
    named = {"metadata": X + 2, "größe": X + 3}
    torch.export.save(torch.export.export(Keywords(), (X, X + 1), named), tmp_path / "model.pt2")
    loaded = as_program(tmp_path / "model.pt2").module()
    assert_matches(Keywords()(X, X + 1, **named), loaded(X, X + 1, **named), 120)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path, good: path.write_bytes(good.read_bytes()[:3000]), "is cut short"),
        (lambda path, good: path.write_bytes(b""), "is not a .pt2"),
        (lambda path, good: path.write_bytes(b"\x08\x09\x12\x07pytorch"), "is not a .pt2"),
        (lambda path, good: torch.save({"weight": X}, path), "a state dict"),
        (lambda path, good: None, "cannot read"),
    ],
)
def test_other_files_are_refused(saved, tmp_path, write, message):
    write(tmp_path / "model.pt2", saved[1])
    with pytest.raises(fxdsl.CompileError, match=message):
        as_program(tmp_path / "model.pt2")


@pytest.mark.parametrize("name", ["models/model.json", "weights/weight_0"])
def test_a_damaged_part_is_refused(saved, tmp_path, name):
    with pytest.raises(fxdsl.CompileError, match="is damaged"):
        as_program(changed(saved[1], tmp_path, name, lambda data: data[:8]))


class Marker:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_example_inputs_are_not_unpickled(saved, tmp_path):
    marker, pickled = tmp_path / "ran", io.BytesIO()
    torch.save(((Marker(marker),), {}), pickled)
    path = changed(saved[1], tmp_path, "sample_inputs/model.pt", lambda _: pickled.getvalue())
    assert as_program(path).example_inputs is None
    assert not marker.exists()


def test_pickled_weights_are_refused(saved, tmp_path):
    def pickle_them(data):
        return data.replace(b'"use_pickle": false', b'"use_pickle": true')

    with pytest.raises(fxdsl.CompileError, match="pickled object"):
        as_program(changed(saved[1], tmp_path, "weights_config.json", pickle_them))


def set_formula(text):
    return lambda _, graph: graph["tensor_values"]["x"]["sizes"][0]["as_expr"].update(expr_str=text)


CODE = "print(1)"
EDITS = {
    "formula": set_formula(CODE),
    "string in a formula": set_formula(f"Max('{CODE}', 1)"),
    "target": lambda _, graph: graph["nodes"][0].update(target="torch.os.getcwd"),
    "input name": lambda _, graph: graph["inputs"][0]["as_tensor"].update(name=f"x={CODE}"),
    "keyword": lambda _, graph: graph["nodes"][0]["inputs"][0].update(name=f"x={CODE},y"),
    "weight name": lambda whole, _: whole["graph_module"]["signature"]["input_specs"][0][
        "parameter"
    ].update(parameter_name=f'w"+{CODE}+"'),
}


@pytest.mark.parametrize("edit", EDITS)
def test_code_in_the_graph_is_refused(saved, tmp_path, capsys, edit):
    with pytest.raises(fxdsl.CompileError, match="could run it as code"):
        as_program(with_graph(saved[1], tmp_path, EDITS[edit]))
    assert not capsys.readouterr().out


def test_guards_and_containers_run_nothing(saved, tmp_path, capsys):
    def edit(whole, _):
        whole["guards_code"] = [f"{CODE} is None"]
        signature = whole["graph_module"]["module_call_graph"][0]["signature"]
        protocol, tree = json.loads(signature["out_spec"])
        factory = {"default_factory_module": "this", "default_factory_name": "s"}
        tree.update(type="collections.defaultdict", context={**factory, "dict_context": ["y"]})
        signature["out_spec"] = json.dumps([protocol, tree])

    (result,) = as_program(with_graph(saved[1], tmp_path, edit)).module()(X)
    assert_matches(saved[0](X), result, 120)
    assert not capsys.readouterr().out
    assert "this" not in sys.modules
