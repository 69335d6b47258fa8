"""The `cmsl` command. Its modules import NumPy and Numba only once a command runs."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

from cmsl.errors import CmslError, enable_flag_syntax

_INTERRUPTED_STATUS = 130
_BROKEN_PIPE_STATUS = 141
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def main() -> None:
    """Run the command in `sys.argv`. An expected failure prints one line on stderr and exits with a non-zero status."""
    received_signals = _install_signal_handlers()
    try:
        status = run_command(sys.argv[1:])
    except KeyboardInterrupt:
        status = _INTERRUPTED_STATUS
    if received_signals:  # also if the command handled the interruption and wrote a partial result
        status = 128 + received_signals[0]
    # A solve that was stopped may still be compiling, and unwritable output would fail again at exit.
    if status or any(thread.name == "cmsl-solve" for thread in threading.enumerate()):
        with suppress(OSError):
            sys.stderr.flush()
        os._exit(status)


def _install_signal_handlers() -> list[int]:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt`, and return a list to which each received signal is appended.

    Only the first raises. `timeout` and a closing terminal both send two, and the second would lose the result.
    """
    received_signals: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        received_signals.append(number)
        if len(received_signals) == 1:
            raise KeyboardInterrupt

    for number in _TERMINATION_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handle_signal)
    return received_signals


def run_command(arguments: list[str]) -> int:
    """Run the command line `arguments`, and return the exit status."""
    start_time = time.perf_counter()
    from cmsl.cli.app import build_app
    from cmsl.cli.terminal import configure_terminal, print_message

    configure_terminal(start_time)
    enable_flag_syntax()
    try:
        try:
            build_app()(arguments, prog_name="cmsl")
        finally:
            sys.stdout.flush()
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except BrokenPipeError:
        return _BROKEN_PIPE_STATUS
    except CmslError as error:
        print_message(f"error: {error}")
    except OSError as error:
        print_message(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
    except MemoryError:
        print_message("error: out of memory")
    return 1
