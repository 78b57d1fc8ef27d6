"""Letting Ctrl-C land only where the model is in a state fit to save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class InterruptGuard:
    """Inside ``with guard:``, a first Ctrl-C waits for the end of the block. A second acts at once."""

    def __init__(self) -> None:
        self._holding = False
        self._held = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        # Only the main thread gets signals, and a program's own handler is its own business.
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return
        signal.signal(signal.SIGINT, self._handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _handle(self, *_: Any) -> None:
        if self._held or not self._holding:
            self._held = False
            raise KeyboardInterrupt
        self._held = True

    def __enter__(self) -> None:
        self._holding = True

    def __exit__(self, *_: Any) -> None:
        self._holding = False
        if self._held:
            self._held = False
            raise KeyboardInterrupt
