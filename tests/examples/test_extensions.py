"""The examples of extending fxdsl. Each has a process of its own, since they define ops."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from fxdsl.driver import plugins
from fxdsl.workbench.testing import check_rule

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMANDS = """
import runpy, torch
from fxdsl.cli import main, opt

def fxdsl(line): assert main.main(line.split()) == 0
def fxdsl_opt(line): assert opt.main(line.split()) == 0
"""


def succeeds(*command, **settings):
    result = subprocess.run(command, capture_output=True, text=True, **settings)
    assert result.returncode == 0, result.stderr
    return result


def test_the_fusion_keeps_numbers(monkeypatch):
    monkeypatch.setattr(plugins, "PASSES", {})
    [fusion] = plugins.load(EXAMPLES / "my_rules.py")
    check_rule(fusion, examples=30)


def test_a_custom_op(tmp_path):
    shutil.copy(EXAMPLES / "custom_op.py", tmp_path)
    script = """
runpy.run_path("custom_op.py", run_name="__main__")
fxdsl("compile snake.pt2 --load custom_op.py -t tosa -o plain.tosa --check")
fxdsl("compile snake.pt2 -t my-tosa -o custom.tosa")
fxdsl("import snake.pt2 -o snake.mlir")
fxdsl_opt("snake.mlir -p lower-for{target=my-qnn}")
"""
    result = succeeds(sys.executable, "-c", COMMANDS + script, cwd=tmp_path)
    assert "tosa matches PyTorch" in result.stderr
    assert "qnn.Snake" in result.stdout and "{alpha = 0.5}" in result.stdout
    # Arm's own tool reads the CUSTOM operator back.
    tosa_opt = Path(sys.executable).with_name("tosa-opt")
    read = succeeds(
        tosa_opt,
        f"--tosa-deserialize=tosa-flatbuffer-filename={tmp_path}/custom.tosa",
        input="func.func @main() { return }",
    )
    assert 'domain_name = "mylib"' in read.stdout and 'operator_name = "snake"' in read.stdout


def test_a_new_target(tmp_path):
    shutil.copy(EXAMPLES / "new_target.py", tmp_path)
    script = """
layers = [torch.nn.Linear(8, 16), torch.nn.RMSNorm(16), torch.nn.Softmax(-1)]
torch.export.save(torch.export.export(torch.nn.Sequential(*layers), (torch.randn(4, 8),)), "m.pt2")
fxdsl("compile m.pt2 --load new_target.py --target toy -o m.json --check")
"""
    result = succeeds(sys.executable, "-c", COMMANDS + script, cwd=tmp_path)
    assert "toy matches PyTorch" in result.stderr
    assert "toy.matmul" in (tmp_path / "m.json").read_text()


def test_an_installed_plugin(tmp_path):
    package, site = shutil.copytree(EXAMPLES / "plugin", tmp_path / "plugin"), tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    succeeds(sys.executable, "-m", "pip", "install", *offline, "--target", site, package)
    opt, ir = Path(sys.executable).with_name("fxdsl-opt"), Path(__file__).with_name("my_rules.mlir")
    result = subprocess.run(
        [opt, ir, "-p", "op-budget{most=3}"],
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "10 ops are over the budget of 3" in result.stderr
