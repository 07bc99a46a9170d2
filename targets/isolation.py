"""Running vendors' native code in a child process, where it can neither crash nor clutter ours.

The child is forked, so it starts in milliseconds and sees the caller's weights without a copy.
"""

import ctypes
import faulthandler
import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, NoReturn, TypeVar, cast

from fxdsl.dialects.errors import CompileError
from fxdsl.proof.errors import VendorError

T = TypeVar("T")

_SHOWN_LINES = 20
# A child that another thread forks meanwhile would hold our pipe open, and so hide a crash.
_forking = threading.Lock()


def run_isolated(tool: str, function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, computed in a child process. Only the result is pickled."""
    with closing(Isolated(tool, lambda: lambda: function(*arguments))) as child:
        return child.call("__call__")


def run_program(tool: str, command: Sequence[str | os.PathLike[str]]) -> None:
    """Runs a vendor's program, and shows what it printed only if it fails."""
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, text=True, errors="replace", **quiet)  # pyright: ignore
    if done.returncode != 0:
        raise _failure(f"{tool} failed ({_describe(done.returncode)})", done.stdout)


class Isolated:
    """The object that `create` makes, living in a child process until this handle is dropped.

    A crash or an exception in the child is a `CompileError` that names `tool` and ends with what
    the child printed. A `CompileError` that the child raises comes through as it is.
    A `fresh` child is a new interpreter, which inherits no native state; `create` is then pickled.
    """

    def __init__(self, tool: str, create: Callable[[], Any], fresh: bool = False) -> None:
        self.tool = tool
        self.output = ""
        """What the child printed during the latest call."""
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (closed by _stop)
        self._calling = threading.Lock()
        with _forking:
            self._pipe, far_end = cast(tuple[Connection, Connection], Pipe())
            if (pid := os.fork()) == 0:
                _forking.release()
                self._pipe.close()
                if fresh:
                    _start_interpreter(far_end, self._log)
                _serve(far_end, self._log, create)
            far_end.close()
        self._stop = weakref.finalize(self, _stop, os.getpid(), pid, self._pipe, self._log)
        self._exchange(create if fresh else None)

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the object. Arguments and result are pickled."""
        with self._calling:
            if not self._stop.alive:
                raise CompileError(f"{self.tool} has stopped; load the model again")
            return self._exchange((method, arguments))

    def close(self) -> None:
        self._stop()

    def _exchange(self, request: Any) -> Any:
        try:
            if request is not None:
                self._pipe.send(request)
            outcome, payload = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._take_output()
            raise _failure(
                f"{self.tool} crashed ({_describe(self._stop())})", self.output
            ) from None
        except BaseException:
            self.close()  # on Ctrl-C, the answer is left half read
            raise
        self._take_output()
        if outcome == "failed":
            raise _failure(f"{self.tool} failed: {payload}", self.output)
        if outcome == "refused":
            error = payload[0].__new__(payload[0])
            vars(error).update(payload[1])
            raise error
        return payload

    def _take_output(self) -> None:
        self._log.seek(0)
        self.output = self._log.read().decode(errors="replace")
        self._log.truncate(self._log.seek(0))  # the child writes at this position too


def _failure(headline: str, output: str) -> VendorError:
    lines = [f"  {line}" for line in output.splitlines() if line.strip()]
    return VendorError("\n".join([headline, *lines[-_SHOWN_LINES:]]))


def _serve(pipe: Connection, log: IO[bytes], create: Callable[[], Any]) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops us
        faulthandler.disable()
        if torch := sys.modules.get("torch"):  # a fork has none of its worker threads
            torch.set_num_threads(1)
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        # The inherited streams hold text that the parent will print, so they are never flushed.
        _inherited = sys.stdout, sys.stderr
        sys.stdout = sys.stderr = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
        held = []
        _answer(pipe, lambda: held.append(create()))
        while held:
            method, arguments = pipe.recv()
            _answer(pipe, getattr(held[0], method), *arguments)
    finally:
        os._exit(0)


def _start_interpreter(pipe: Connection, log: IO[bytes]) -> NoReturn:
    try:
        for file in (pipe, log):
            os.set_inheritable(file.fileno(), True)
        code = f"from {__name__} import _serve_fresh; _serve_fresh({pipe.fileno()}, {log.fileno()})"
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        os.execve(sys.executable, [sys.executable, "-P", "-c", code], environment)
    finally:
        os._exit(1)


def _serve_fresh(pipe_number: int, log_number: int) -> NoReturn:
    pipe = Connection(pipe_number)
    _serve(pipe, os.fdopen(log_number, "wb"), lambda: pipe.recv()())


def _answer(pipe: Connection, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        answer = "done", function(*arguments)
    except CompileError as error:
        answer = "refused", (type(error), vars(error))
    except (Exception, SystemExit) as error:
        answer = "failed", str(error) or type(error).__name__
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)
    pipe.send(answer)


def _stop(owner: int, pid: int, pipe: Connection, log: IO[bytes]) -> int | None:
    """Ends the child, and gives its exit code."""
    if os.getpid() != owner:
        return None  # a later child inherited this handle
    pipe.close()
    log.close()
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None


def _describe(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return "it was killed, perhaps for want of memory"
    return f"{signal.strsignal(-code)}" if code and code < 0 else f"exit status {code}"
