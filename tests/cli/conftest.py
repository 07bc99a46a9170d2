import io
import re
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from fxdsl.cli import main, opt
from fxdsl.driver import plugins


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def succeeds(self):
        assert self.status == 0, self.err
        return self

    def is_refused(self, *phrases):
        """One message, with no traceback."""
        assert self.status != 0
        assert len(re.findall(r"(?m)(^|: )error: ", self.err)) == 1, self.err
        assert "Traceback" not in self.err and "internal error" not in self.err, self.err
        for phrase in phrases:
            assert phrase in self.err
        return self


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    """Runs a command line in this process and in an empty folder, and forgets what it loads."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FXDSL_TRACEBACK", raising=False)

    def run(line, *more, stdin=""):
        program, *words = line.split()
        with monkeypatch.context() as patch:
            patch.setattr(plugins, "PASSES", {})
            patch.setattr(plugins, "TARGETS", {})
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
            status = {"fxdsl": main, "fxdsl-opt": opt}[program].main([*words, *map(str, more)])
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def stored_sample():
    """A linear layer as IR, with a weights file."""
    return Path(__file__).parents[1] / "dialects/text/samples/version1.mlir"
