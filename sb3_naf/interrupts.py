"""Letting Ctrl-C and SIGTERM land only where the model is in a state fit to save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class InterruptGuard:
    """Inside ``with guard:``, a first Ctrl-C or SIGTERM waits for the end of the block. A second acts at once."""

    def __init__(self) -> None:
        self._holding = False
        self._held = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Makes SIGTERM raise ``KeyboardInterrupt`` too."""
        # Only the main thread gets signals, and a program's own handler is its own business.
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number, default in ((signal.SIGINT, signal.default_int_handler), (signal.SIGTERM, signal.SIG_DFL)):
                    if signal.getsignal(number) == default:
                        undo.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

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
