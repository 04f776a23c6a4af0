"""Holding back a request to stop until the work is at a point where it can be saved."""

import signal
import threading
from typing import Any

# The last is submitit's notice of pre-emption, which Windows lacks.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]
HOW_TO_GO_ON = "Interrupted. The work so far is saved: run this again to go on."


class Interruption:
    """Here a stop signal only sets `pending`, until `deliver` or the block's end. A second Ctrl-C acts at once.

    No other signal does, since a worker may be told to stop twice: with its whole process group, and by its parent.
    """

    def __init__(self) -> None:
        self.pending: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "Interruption":
        if threading.current_thread() is threading.main_thread():  # no other receives signals
            heeded = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
            self._handlers = {number: signal.signal(number, self._note) or signal.SIG_DFL for number in heeded}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        pending, self.pending = self.pending, None
        try:
            if pending:
                signal.raise_signal(pending)
        except KeyboardInterrupt as interrupt:
            say_how_to_go_on(interrupt)
            raise

    def deliver(self) -> None:
        """Let a pending signal do what it would have done. If that is nothing, the block goes on."""
        if self.pending:
            self.__exit__()
            self.__enter__()

    def _note(self, number: int, _: object) -> None:
        self.pending = number
        if number == signal.SIGINT:
            signal.signal(number, self._handlers[number])


def say_how_to_go_on(error: BaseException | None) -> None:
    """If this is an interrupt, a notebook shows one line in place of its traceback, and a script's ends with it."""
    if isinstance(error, KeyboardInterrupt) and HOW_TO_GO_ON not in getattr(error, "__notes__", ()):
        error.add_note(HOW_TO_GO_ON)
        error._render_traceback_ = lambda: [HOW_TO_GO_ON]  # type: ignore[attr-defined]
