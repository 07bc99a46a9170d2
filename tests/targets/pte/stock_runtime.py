"""ExecuTorch's stock runtime as an app uses it, in a child process, with HTP's emulator."""

from functools import partial

from fxdsl.targets.qnn import htp
from fxdsl.targets.qnn.runner import load_runtime


def _call(function, *arguments):
    return [function(load_runtime(), *arguments)]


def in_stock_runtime(function, *arguments):
    """`function(runtime, *arguments)`, whose result is plain data or arrays."""
    return htp.isolated("the runtime", partial(_call, function, *arguments)).call("pop")
