"""Installing as a user does, into a new environment outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = """
import sys, torch, fxdsl
model, x = torch.nn.Sequential(torch.nn.RMSNorm(8), torch.nn.Linear(8, 4)), torch.randn(2, 8)
for target in sys.argv[1:]:
    options = {"quantize": "int8", "calibration": [(x,)]} if "ethos" in target else {}
    try:
        result = fxdsl.compile(model, (x,), target=target, **options).run(x)
        print(target, torch.allclose(result, model(x), atol=0.01))
    except fxdsl.CompileError as error:
        print(target, error)
"""


@pytest.mark.slow
def test_wheel_without_extras_and_then_git_url_with_one(tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run("git", "clone", "--quiet", ROOT, "clone")
    run(sys.executable, "-m", "venv", "env")
    python = tmp_path / "env/bin/python"
    install = python, "-m", "pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"
    run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "./clone")
    run(*install, *tmp_path.glob("fxdsl-*.whl"))
    tosa, *others = run(python, "-c", PROGRAM, "tosa", "qnn", "ethos-u85-256", "vgf").splitlines()
    assert tosa == "tosa True"
    for line, extra in zip(others, ("[qnn]", "[ethos-u]", "[vgf]"), strict=True):
        assert extra in line
    assert "lower-to-qnn" in run(python.with_name("fxdsl-opt"), "--help")

    run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "fxdsl")
    run(*install, f"fxdsl[qnn] @ git+file://localhost{tmp_path / 'clone'}")
    assert run(python, "-c", PROGRAM, "tosa", "qnn") == "tosa True\nqnn True\n"
