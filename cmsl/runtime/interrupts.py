"""Protect the last step of a run from Ctrl-C."""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

INTERRUPT_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def run_to_completion[T](work: Callable[[], T]) -> T:
    """Return `work()`, which must be short. Signal handlers run meanwhile, but cannot raise `KeyboardInterrupt`."""
    if threading.current_thread() is not threading.main_thread():  # only that thread runs signal handlers
        return work()
    with ExitStack() as cleanup:
        for number in INTERRUPT_SIGNALS:
            if callable(handler := signal.getsignal(number)):
                cleanup.callback(signal.signal, number, handler)
                signal.signal(number, partial(_call_without_interrupt, handler))
        return work()


def _call_without_interrupt(handler: Callable[..., object], *arguments: object) -> None:
    with suppress(KeyboardInterrupt):
        handler(*arguments)
