"""lit's view of this folder: each `.mlir` file is a test. `test_lit.py` runs them from pytest."""

# ruff: noqa: F821  (lit provides `config` and `lit_config`)
import os
import sysconfig
from pathlib import Path

import lit.formats

tests = Path(__file__).parent
config.name = "fxdsl"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["samples"]
config.test_source_root = str(tests)
config.test_exec_root = lit_config.params.get("scratch", str(tests.parent / "build" / "lit"))
config.substitutions += [
    (r"\bFileCheck\b", "filecheck"),
    ("%examples", str(tests.parent / "examples")),
]
config.environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
config.environment["OMP_NUM_THREADS"] = "1"
