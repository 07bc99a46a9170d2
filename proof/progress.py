"""A line on the terminal that says what a long proof is doing."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS = 1.0


@contextmanager
def progress(text: str) -> Iterator[None]:
    """Shows `text` and the time, once there is something to wait for."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    from tqdm import tqdm

    done = threading.Event()

    def tick() -> None:
        with tqdm(desc=text, bar_format="{desc} [{elapsed}]", leave=False, delay=_SECONDS) as bar:
            while not done.wait(_SECONDS):
                bar.update()

    # The vendors' tools say nothing until they finish, so a thread keeps the time.
    (ticker := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
