"""The manual says what the code does."""

import doctest
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from fxdsl.cli import main, opt
from fxdsl.dialects.text.parser import parse_module
from fxdsl.dialects.text.types import TYPE, parse_type

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name):
    return re.findall(r"^```(\w+)\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


def test_the_tutorial_runs(tmp_path):
    """A code block is the file that its first line names. In output, `...` stands for any text."""
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    commands = 0
    for language, text in blocks("tutorial.md"):
        if language in ("python", "mlir"):
            (tmp_path / text.split()[1]).write_text(text)
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, _, expected = step.partition("\n")
            result = subprocess.run(
                ["bash", "-o", "pipefail", "-c", f"exec 2>&1; {command}"],
                cwd=tmp_path,
                env=os.environ | {"PATH": path},
                capture_output=True,
                text=True,
            )
            assert result.returncode == 0, result.stdout
            matches = doctest.OutputChecker().check_output(
                expected, result.stdout, doctest.ELLIPSIS
            )
            assert matches, f"{command}\n{result.stdout}"
            commands += 1
    assert commands == page("tutorial.md").count("\n$ ") > 0


def test_the_references_are_current():
    # In a process of its own, where no test has defined ops or rules.
    script = "from docs.generate import pages\n"
    script += "print(*(p.name for p, text in pages().items() if p.read_text('utf-8') != text))"
    stale = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert not stale, "run python -m docs.generate"


def test_every_option_is_documented(capsys):
    for command in ("import", "compile", "run", "compare", "reduce"):
        main.main([command, "--help"])
    text = capsys.readouterr().out + opt.make_parser().format_help()
    options = r"--[a-z][a-z-]+"
    assert set(re.findall(options, text)) == set(re.findall(options, page("cli.md")))


def test_the_examples_of_syntax_parse():
    [module] = [text for language, text in blocks("ir.md") if language == "mlir"]
    assert "nn.softmax" in str(parse_module(module))
    for text in TYPE.findall(page("ir.md")):
        assert str(parse_type(text)) == text
