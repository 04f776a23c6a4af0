"""Holding back a request to stop until the work is at a point where it can be saved."""

import signal
import threading
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)  # the last is submitit's notice of pre-emption


class Interruption:
    """Here a stop signal only sets `pending`, until `deliver` or the block's end. A second one acts at once."""

    def __init__(self) -> None:
        self.pending: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "Interruption":
        if threading.current_thread() is threading.main_thread():  # no other receives signals
            self._handlers = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        self._restore()
        pending, self.pending = self.pending, None
        if pending:
            signal.raise_signal(pending)

    def deliver(self) -> None:
        """Let a pending signal do what it would have done. If that is nothing, the block goes on."""
        if self.pending:
            self.__exit__()
            self.__enter__()

    def _note(self, number: int, _: object) -> None:
        self.pending = number
        self._restore()

    def _restore(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
