"""Making sure that Ctrl-C ends the command.

Python raises `KeyboardInterrupt` wherever the main thread happens to be. In a finalizer it is
printed and dropped, and some of the libraries that we import catch it or turn it into another
error. So it is raised again and again, until it arrives.
"""

import os
import signal
import sys
from typing import Any, Self

_RETRY_SECONDS = 0.05


class Interrupts:
    """Takes over SIGINT and SIGTERM for the rest of the process, which is the command's own."""

    def __init__(self) -> None:
        self.happened = False
        self._process, self._unraisable_hook = os.getpid(), sys.unraisablehook
        # A shell starts a background job with SIGINT ignored, and so it must stay.
        stops = signal.SIGINT, signal.SIGTERM
        self._signals = [number for number in stops if signal.getsignal(number) != signal.SIG_IGN]

    def __enter__(self) -> Self:
        sys.unraisablehook = self._hide_interrupt
        for number in self._signals:
            signal.signal(number, self._interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number in self._signals:  # nothing is left to clean up
            signal.signal(number, signal.SIG_DFL)
        if self.happened:
            raise KeyboardInterrupt

    def _interrupt(self, number: int, _: object) -> None:
        if os.getpid() != self._process:  # a forked child must not unwind its parent's stack
            os._exit(128 + number)
        self.happened = True
        signal.signal(signal.SIGALRM, self._retry)
        signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS, _RETRY_SECONDS)
        raise KeyboardInterrupt

    def _retry(self, *_: object) -> None:
        error = sys.exception()
        while error is not None and not isinstance(error, KeyboardInterrupt):
            error = error.__context__
        if error is None:  # or else it is on its way, and cleanup code is running
            raise KeyboardInterrupt

    def _hide_interrupt(self, unraisable: Any) -> None:
        if not isinstance(unraisable.exc_value, KeyboardInterrupt):
            self._unraisable_hook(unraisable)
