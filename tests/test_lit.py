"""Runs each `.mlir` test under lit. For just one: `pytest tests/test_lit.py -k NAME`."""

import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
FILES = sorted(path for path in TESTS.rglob("*.mlir") if "samples" not in path.parts)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(TESTS)))
def test_lit(path, tmp_path):
    lit = Path(sys.executable).with_name("lit")
    command = [lit, "-v", "-j1", f"-Dscratch={tmp_path}", path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
