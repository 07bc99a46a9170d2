"""`fxdsl-opt`: its messages, its streams, and how it ends."""

import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.text.storage import load_module

OPT = Path(sys.executable).with_name("fxdsl-opt")
GOOD = """func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = nn.exp %x : tensor<2xf32>
  func.return %0 : tensor<2xf32>
}
"""
BAD = GOOD.replace("exp %x", "exp %y")
RULE = """from fxdsl.dialects import nn
from fxdsl.lowering.rules import rule

@rule(nn.exp)
def mine(x):
    {}
"""


def test_an_error_has_a_place_and_a_caret(run):
    outcome = run("fxdsl-opt", stdin=BAD)
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.splitlines() == [
        "<stdin>:2:15: error: %y is not defined above",
        "  %0 = nn.exp %y : tensor<2xf32>",
        "              ^",
    ]


def test_parts_keep_their_line_numbers_and_fail_alone(run):
    outcome = run("fxdsl-opt --split-input-file", stdin="// -----\n".join([GOOD, BAD, GOOD]))
    outcome.is_refused("<stdin>:7:15", "nn.exp %y")
    assert outcome.out.count("func.func") == 2


@pytest.mark.parametrize(
    ("text", "complaints"),
    [
        ("// expected-error @+2 {{not defined}}\n" + BAD, []),
        (BAD + "// expected-error@-3 {{%y is}}", []),
        (BAD.replace("32>\n", "32> // expected-error {{%y}}\n", 1), []),
        (BAD, ["unexpected error: %y"]),
        ("// expected-error @+2 {{not defined}}\n" + GOOD, ["was not produced"]),
        ("// expected-error @+1 {{not defined}}\n" + BAD, ["unexpected", "was not produced"]),
        ("// expected-error @+2 {{.*}}\n" + BAD, ["unexpected", "was not produced"]),
        ("// expected-error @+2 {{%y}}\n" + BAD + "// expected-error @-3 {{%y}}", ["not produced"]),
        ("// expected-error +2 {not defined}\n" + GOOD, ["expected a comment such as"]),
    ],
)
def test_verify_diagnostics(run, text, complaints):
    outcome = run("fxdsl-opt --verify-diagnostics", stdin=text)
    errors = [line for line in outcome.err.splitlines() if line.startswith("<stdin>:")]
    assert outcome.status == bool(complaints)
    assert all(words in error for words, error in zip(complaints, errors, strict=True))


def test_help_lists_built_in_and_loaded_passes(run, examples):
    text = run("fxdsl-opt --help --load", examples / "my_rules.py").succeeds().out
    for name in ("canonicalize", "decompose{", "lower-to-tosa", "lower-to-qnn", "fuse-l2-norm"):
        assert f"\n  {name}" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-p canonicalise", "did you mean 'canonicalize'"),
        ("-p decompose{op=gelu}", "did you mean 'ops'"),
        ("--verify-numeric", "did you mean '--verify-numerics'"),
        ("--explain fuse-rmsnorm", "did you mean 'fuse-rms-norm'"),
        ("--print-after=css", "did you mean 'cse'"),
        ("absent.mlir", "cannot read absent.mlir: No such file"),
        (".", "cannot read .: Is a directory"),
        ("-o absent/out.mlir", "no writable folder"),
        ("-o model.tosa", "fxdsl compile"),
        ("--report absent/out.html", "no writable folder"),
        ("--load absent.py", "cannot load absent.py"),
        ("--load absent.module", "No module named 'absent'"),
    ],
)
def test_mistakes(run, arguments, message):
    run(f"fxdsl-opt {arguments}", stdin=GOOD).is_refused(message)


@pytest.mark.parametrize(("data", "message"), [(b"", "is empty"), (b"PK\x03\xff", "is not IR")])
def test_files_that_are_not_ir(run, data, message):
    Path("a file.mlir").write_bytes(data)
    run("fxdsl-opt", "a file.mlir").is_refused("a file.mlir", message)


@pytest.mark.parametrize(
    ("body", "message"),
    [("return (", "rules.py:6:12"), ("return x.shap", "rules.py:6: error: AttributeError")],
)
def test_a_fault_in_loaded_code_names_its_line(run, body, message):
    Path("rules.py").write_text(RULE.format(body))
    run("fxdsl-opt --load rules.py -p mine", stdin=GOOD).is_refused(message)


def test_a_wrong_rule_is_caught_on_given_inputs(run):
    Path("rules.py").write_text(RULE.format("return x + 1"))
    np.save("zeros.npy", np.zeros(2, "f4"))
    command = "fxdsl-opt --load rules.py -p canonicalize --verify-numerics"
    run(command, "-i", "zeros.npy", stdin=GOOD).succeeds()
    assert "kept" not in run(command, stdin=GOOD).is_refused("mine", "<stdin>:2:3").err


def test_pipes_carry_weights(run, stored_sample):
    piped = run("fxdsl-opt -p canonicalize", stored_sample).succeeds().out
    piped = run("fxdsl-opt --split-input-file", stdin=f"{piped}// -----\n{piped}").succeeds().out
    run("fxdsl-opt -p decompose -o out.mlir", stdin=piped.split("// -----\n")[1]).succeeds()
    x = np.ones((1, 10), "f4")
    expected = interpret(load_module(stored_sample), x)
    np.testing.assert_array_equal(interpret(load_module("out.mlir"), x), expected)


def test_a_terminal_gets_no_weights(run, stored_sample, monkeypatch):
    reader, writer = pty.openpty()
    with open(writer, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        run("fxdsl-opt", stored_sample).succeeds()
    with open(reader, "rb", buffering=0) as screen:
        shown = screen.read(1 << 16).decode()
    assert 'weights<"layer.weight">' in shown and "//=" not in shown


def test_ir_without_its_weights_prints_but_does_not_run(run, stored_sample):
    text = run("fxdsl-opt --no-weights", stored_sample).succeeds().out
    assert run("fxdsl-opt", stdin=text).succeeds().out == text
    run("fxdsl run -", stdin=text).is_refused("the data of 'layer.weight' is missing")


def start(*arguments, **settings):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([OPT, *arguments], text=True, **streams | settings)


def test_a_full_disk_leaves_the_output_whole(stored_sample, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    (output := tmp_path / "out.mlir").write_text("before")
    process = start(stored_sample, "-o", output, preexec_fn=limit)
    [message] = process.communicate()[1].splitlines()
    assert process.returncode == 1 and message.startswith(f"error: cannot write {output}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_a_closed_pipe_ends_quietly(stored_sample):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(stored_sample, stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("", 141)


def test_an_interrupt_is_one_message(run):
    Path("rules.py").write_text(RULE.format("raise KeyboardInterrupt"))
    Path("out.mlir").write_text("before")
    outcome = run("fxdsl-opt --load rules.py -p mine -o out.mlir", stdin=GOOD)
    assert (outcome.status, outcome.err) == (130, "error: interrupted\n")
    assert Path("out.mlir").read_text() == "before"


def test_being_terminated_cleans_up_like_an_interrupt(tmp_path):
    (tmp_path / "rules.py").write_text(RULE.format("import signal; signal.raise_signal(15)"))
    process = start("--load", "rules.py", "-p", "mine", stdin=subprocess.PIPE, cwd=tmp_path)
    assert (process.communicate(GOOD)[1], process.returncode) == ("error: interrupted\n", 130)


SWALLOWERS = {
    "a finalizer": "class A:\n    def __del__(self): signal.raise_signal(2)\nA()",
    "a bare except": "try: signal.raise_signal(2)\nexcept: pass",
    "another error": "try: signal.raise_signal(2)\nexcept: raise ImportError from None",
}


@pytest.mark.parametrize("swallower", SWALLOWERS)
def test_an_interrupt_that_is_swallowed_still_ends_the_command(tmp_path, swallower):
    (tmp_path / "a.py").write_text(f"import signal, time\n{SWALLOWERS[swallower]}\ntime.sleep(600)")
    process = start(
        *("--load", "a.py"),
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert (process.communicate(timeout=120)[1], process.wait()) == (
            "error: interrupted\n",
            130,
        )
    finally:
        process.kill()


@pytest.mark.parametrize("target", ["tosa", "qnn"])
def test_lowered_ir_reads_back_in_a_new_process_without_torch(run, stored_sample, target):
    lowered = run("fxdsl-opt -p", f"lower-for{{target={target}}}", stored_sample).succeeds().out
    process = start("-p", "cse", stdin=subprocess.PIPE, env={"PYTHONPROFILEIMPORTTIME": "1"})
    again, imports = process.communicate(lowered)
    assert again == lowered and f" {target}." in again
    packages = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "numpy" in packages and not packages & {"torch", "scipy", "executorch"}
