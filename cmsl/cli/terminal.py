"""Log messages and progress on stderr, with control characters escaped."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cmsl.runtime.text import escape_controls

if TYPE_CHECKING:
    from cmsl.runtime.progress import Progress
    from cmsl.search.context import SolveContext

_FIRST_REPORT_DELAY = 10.0
_MAX_REPORT_INTERVAL = 60.0
_start_time = 0.0


def print_message(text: str) -> None:
    """Print `text` as one line on stderr, and ignore write errors."""
    with suppress(OSError):
        print(escape_controls(text), file=sys.stderr, flush=True)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def configure_terminal(start_time: float) -> None:
    """Record `start_time`, log to stderr, and make stdout and stderr accept any text, even if they were closed."""
    global _start_time
    _start_time = start_time
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:
            setattr(sys, stream, Path(os.devnull).open("w"))  # noqa: SIM115
        getattr(sys, stream).reconfigure(errors="backslashreplace")
    logging.getLogger("cmsl").addHandler(_MessageHandler())
    logging.getLogger("cmsl").setLevel(logging.INFO)


def _format_progress(state: Progress) -> str:
    parts = [state.phase]
    if state.score is not None:
        parts.append(f"score {state.score:.3f}")
        if state.upper_bound is not None:
            parts += [f"bound {state.upper_bound:.3f}", f"gap {max(0, state.upper_bound - state.score):.3g}"]
    return "  ".join(parts)


def _build_line_reporter() -> Callable[[Progress], None]:
    start_time, next_report_time = time.perf_counter(), _FIRST_REPORT_DELAY

    def report_progress(state: Progress) -> None:
        nonlocal next_report_time
        if (elapsed_time := time.perf_counter() - start_time) >= next_report_time:
            next_report_time = elapsed_time + min(elapsed_time, _MAX_REPORT_INTERVAL)
            print_message(f"[{elapsed_time:.0f} s] {_format_progress(state)}")

    return report_progress


@contextmanager
def open_solve_context() -> Iterator[SolveContext]:
    """Yield a context that shows progress, and whose clocks started with the command."""
    from cmsl.runtime.jit.clock import read_work_clock
    from cmsl.search.context import SolveContext

    with open_progress_bar() as on_progress:
        yield SolveContext(on_progress, read_work_clock() - (time.perf_counter() - _start_time), _start_time)


@contextmanager
def open_progress_bar() -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that draws a progress bar or, if stderr is no terminal, prints lines at growing intervals."""
    if not sys.stderr.isatty():
        yield _build_line_reporter()
        return
    from rich import console, progress

    columns = progress.BarColumn(16), progress.TimeElapsedColumn(), progress.TextColumn("{task.description}")
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, auto_refresh=False)
    task = bar.add_task("reading", total=None)

    def draw_progress(state: Progress) -> None:
        bar.tasks[0].total = None if state.fraction is None else 1
        with suppress(OSError):  # a closed terminal must not lose the result
            bar.update(task, description=_format_progress(state), completed=state.fraction or 0, refresh=True)

    bar.start()
    try:
        yield draw_progress
    finally:
        with suppress(OSError):
            bar.stop()
