"""Child processes for native code."""

import ctypes
import gc
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fxdsl.dialects.errors import CompileError, Location, Refusal, Unsupported
from fxdsl.targets.isolation import Isolated, run_isolated, run_program


class Counter:
    count = 0

    def step(self):
        self.count += 1
        os.write(2, f"step {self.count}\n".encode())
        return self.count

    def pid(self):
        return os.getpid()

    def interrupt(self):
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(60)


def crash():
    os.write(2, b"last words\n")
    os.abort()


def assert_gone(pid):
    with pytest.raises(ChildProcessError):
        os.waitpid(pid, os.WNOHANG)


def test_noise_is_hidden(capfd):
    def noisy():
        print("from Python")
        ctypes.CDLL(None).puts(b"from C")
        return os.write(2, b"raw")

    assert run_isolated("the tool", noisy) == 3
    assert capfd.readouterr() == ("", "")


def test_a_crash_is_an_error_with_what_was_printed():
    with pytest.raises(CompileError, match=r"the tool crashed \(Aborted\)\n  last words"):
        run_isolated("the tool", crash)


def test_an_exception_is_an_error():
    with pytest.raises(CompileError, match="the tool failed: division by zero"):
        run_isolated("the tool", lambda: 1 / 0)


def test_a_refusal_arrives_as_itself():
    sent = Unsupported("it", [Refusal("nn.exp", "no reason", Location("a.py", 3))], "Advice.")

    def refuse():
        raise sent

    with pytest.raises(Unsupported) as caught:
        run_isolated("the tool", refuse)
    assert (str(caught.value), caught.value.refusals) == (str(sent), sent.refusals)


def test_a_child_keeps_its_state_and_ends_with_its_handle():
    child = Isolated("the tool", Counter)
    assert [child.call("step"), child.call("step"), child.output] == [1, 2, "step 2\n"]
    pid = child.call("pid")
    del child
    gc.collect()
    assert_gone(pid)


def test_an_interrupt_ends_the_child():
    child = Isolated("the tool", Counter)
    pid = child.call("pid")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            child.call("interrupt")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_gone(pid)
    with pytest.raises(CompileError, match="has stopped"):
        child.call("step")


def test_threads_get_their_own_results_and_crashes():
    def job(index):
        try:
            return run_isolated("the tool", crash if index % 3 == 0 else lambda: index)
        except CompileError:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(12))) == [i if i % 3 else None for i in range(12)]


def test_a_failing_program_shows_its_output():
    with pytest.raises(CompileError, match=r"the tool failed \(exit status 1\)\n  why"):
        run_program("the tool", [sys.executable, "-S", "-c", "raise SystemExit('why')"])
