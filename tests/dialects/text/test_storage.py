"""IR beside its weights file."""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.text.parser import parse_module
from fxdsl.dialects.text.storage import load_module, save_module, weights_path
from fxdsl.dialects.types import F32

SAMPLES = Path(__file__).with_name("samples")
WEIGHT = np.arange(80, dtype=F32).reshape(8, 10) / 8


@pytest.fixture
def saved(tmp_path):
    """A copy of the stored sample."""
    for sample in SAMPLES.glob("version1.*"):
        shutil.copy(sample, tmp_path)
    return tmp_path / "version1.mlir"


def assert_is_the_sample(module):
    x = np.ones((1, 10), F32)
    np.testing.assert_array_equal(interpret(module, x)[0], x @ WEIGHT.T + 0.5)


def replace_in(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new))


def set_recipes(module, compute):
    for op in all_ops(module):
        if op.kind.is_constant and op.output.size > 64:
            op.attrs["value"] = Constant.deferred(op.output.shape, F32, compute)


@pytest.mark.parametrize("name", ["version1.mlir", "version1-piped.mlir"])
def test_stored_samples_read(name):
    assert_is_the_sample(load_module(SAMPLES / name))


def test_saving_gives_the_stored_bytes(saved):
    save_module(load_module(saved), saved)
    for path in saved.parent.iterdir():
        assert path.read_bytes() == (SAMPLES / path.name).read_bytes()


def test_the_safetensors_package_reads_our_weights(saved):
    np.testing.assert_array_equal(load_file(weights_path(saved))["layer.weight"], WEIGHT)


@pytest.mark.parametrize("name", ["version1.mlir", "version1-piped.mlir"])
@pytest.mark.parametrize("ending", [b"\r\n", b"\r", b"  \n"])
def test_line_endings_and_a_byte_order_mark(saved, name, ending):
    saved.write_bytes(b"\xef\xbb\xbf" + (SAMPLES / name).read_bytes().replace(b"\n", ending))
    assert_is_the_sample(load_module(saved))


def test_a_renamed_text_keeps_its_weights(saved):
    assert_is_the_sample(load_module(saved.rename(saved.with_name("edited.mlir"))))


def test_missing_weights(saved):
    weights_path(saved).unlink()
    with pytest.raises(CompileError, match=r"version1.mlir.safetensors is missing"):
        load_module(saved)


def test_weights_of_the_same_shapes_from_another_model(saved):
    set_recipes(module := load_module(saved), lambda: WEIGHT + 1)
    save_module(module, other := saved.with_name("other.mlir"))
    weights_path(other).replace(weights_path(saved))
    with pytest.raises(CompileError, match="holds the weights of other IR"):
        load_module(saved)


@pytest.mark.parametrize("length", [0, 4, 30, -1])
def test_truncated_weights(saved, length):
    weights_path(saved).write_bytes(weights_path(saved).read_bytes()[:length])
    with pytest.raises(CompileError, match="is cut short"):
        load_module(saved)


@pytest.mark.parametrize("cut", [4, 5, 890])
def test_a_truncated_pipe(saved, cut):
    saved.write_bytes((SAMPLES / "version1-piped.mlir").read_bytes()[:-cut])
    with pytest.raises(CompileError, match="the data after the IR is cut short"):
        load_module(saved)


def test_other_format_versions(saved):
    replace_in(weights_path(saved), b'"fxdsl-weights":"1"', b'"fxdsl-weights":"2"')
    with pytest.raises(CompileError, match="safetensors has format version 2"):
        load_module(saved)
    replace_in(saved, b"fxdsl-ir 1", b"fxdsl-ir 2")
    with pytest.raises(CompileError, match="the IR has format version 2"):
        load_module(saved)


@pytest.mark.parametrize(
    "name", ["../version1.mlir.safetensors", "{absolute}", "link", "..", "\\00"]
)
def test_weights_outside_the_folder_are_not_read(saved, name):
    (inner := saved.parent / "inner").mkdir()
    (inner / "link").symlink_to(weights_path(saved))
    text = Path(shutil.copy(saved, inner))
    replace_in(
        text, b"version1.mlir.safetensors", name.format(absolute=weights_path(saved)).encode()
    )
    with pytest.raises(CompileError, match="must be in the IR's own folder"):
        load_module(text)


def test_an_interrupted_save_leaves_both_files_whole(saved):
    def interrupt():
        raise KeyboardInterrupt

    before = {path: path.read_bytes() for path in saved.parent.iterdir()}
    set_recipes(module := load_module(saved), interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_module(module, saved)
    assert {path: path.read_bytes() for path in saved.parent.iterdir()} == before


def test_weights_are_written_one_at_a_time_and_read_in_place(tmp_path):
    count, elements = 16, 1 << 18
    lines = [f'%{i} = nn.constant weights<"w"> : tensor<{elements}xf32>' for i in range(count)]
    module = parse_module("\n".join(["func.func @f() {", *lines, "func.return", "}"]))
    set_recipes(module, lambda: np.arange(elements, dtype=F32))
    tracemalloc.start()
    save_module(module, tmp_path / "large.mlir")
    last = [op.output.array[-1] for op in all_ops(load_module(tmp_path / "large.mlir"))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert last == [elements - 1] * count
    assert peak < 3 * elements * F32.itemsize
