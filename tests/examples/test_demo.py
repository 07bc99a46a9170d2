"""`make demo`, in a process whose PyTorch has started its worker threads."""

import os
import re
import subprocess
import sys
from pathlib import Path


def test_the_demo_runs_both_targets():
    settings = {"cwd": Path(__file__).parents[2], "env": os.environ | {"OMP_NUM_THREADS": "2"}}
    command = sys.executable, "-m", "examples.demo"
    printed = subprocess.check_output(
        command, text=True, timeout=300, stderr=subprocess.STDOUT, **settings
    )
    tosa, qnn = map(float, re.findall(r"([\d.]+) dB", printed))
    assert len(printed.splitlines()) == 4, printed
    assert tosa >= 60
    assert qnn >= 30
