"""Arm's own judges of a `.tosa` file."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path

from tests.support import assert_on_target, op_counts

TOSA_OPT = Path(sysconfig.get_path("platlib"), "bin", "tosa-opt")
EXTENSIONS = "int16,int4,bf16,fft,variable,controlflow,doubleround"


def validate(data, profiles="pro_int,pro_fp", extensions=EXTENSIONS):
    """Checks a file against TOSA 1.0 at level 8K, and gives it as upstream MLIR."""
    target = f"specification_version=1.0 level=8k profiles={profiles} extensions={extensions}"
    with tempfile.NamedTemporaryFile(suffix=".tosa") as file:
        Path(file.name).write_bytes(data)
        command = [
            TOSA_OPT,
            f"--tosa-deserialize=tosa-flatbuffer-filename={file.name}",
            f"--tosa-attach-target={target.removesuffix(' extensions=')}",
            "--tosa-validate=strict-op-spec-alignment",
            "--mlir-elide-elementsattrs-if-larger=16",
        ]
        done = subprocess.run(command, input="module {}", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "error" not in done.stderr, done.stderr
    return done.stdout


def check(model, *inputs, decibels=100, **options):
    """Runs on the reference model against PyTorch, validates the file, and counts its ops."""
    artifact = assert_on_target("tosa", model, inputs, decibels, **options)
    validate(artifact.binary.serialize(".tosa"))
    return op_counts(artifact.module)
