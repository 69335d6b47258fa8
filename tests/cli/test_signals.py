"""SIGTERM and SIGHUP end a command as Ctrl-C does."""

import json
import os
import pty
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

import cmsl
from cmsl.runtime.interrupts import run_to_completion
from tests.cli.support import COMMAND
from tests.comparison.faulty_backends import wait_until

ENDLESS_SOLVE = ["example:zoo", "--backend", "local", "--backend-option", "effort=1e9", "--threads", "1"]
SMALL_SOLVE = ["example:zoo", "--columns", "hair,milk,eggs", "--threads", "1"]
SEARCH_MARKER = b"local search"  # this phase follows the best forest


@contextmanager
def start_on_terminal(output, sighup_handler=signal.SIG_DFL, arguments=("solve", *ENDLESS_SOLVE), marker=SEARCH_MARKER):
    """Yield a process and the master side of its terminal, once that shows `marker`, a phase with a partial result."""
    master_descriptor, terminal = pty.openpty()
    with (
        open(master_descriptor, "rb", buffering=0) as master,
        subprocess.Popen(
            [*COMMAND, *arguments, "-o", output],
            stdout=terminal,
            stderr=terminal,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
            preexec_fn=lambda: signal.signal(signal.SIGHUP, sighup_handler),
        ) as process,
    ):
        os.close(terminal)
        try:
            screen_output = b""
            while marker not in screen_output:
                screen_output += master.read(4096)
            yield process, master
        finally:
            process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_repeated_signal_saves_best_graph(tmp_path, signal_number):
    with start_on_terminal(path := tmp_path / "result.json") as (process, master):
        if signal_number == signal.SIGHUP:
            master.close()
        wait_until(lambda: path.exists() or process.poll() is not None or process.send_signal(signal_number))
        assert process.wait(60) == 128 + signal_number
    result = cmsl.Result.load(path)
    assert result.stopped == "interrupted" and result.edges and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("arguments", "marker", "signal_number", "expected_status"),
    [
        (["fit", *ENDLESS_SOLVE], SEARCH_MARKER, signal.SIGTERM, 143),
        (["edges", *ENDLESS_SOLVE], SEARCH_MARKER, signal.SIGHUP, 129),
        (["edges", *SMALL_SOLVE, "--bootstrap", "100000"], b"replicate", signal.SIGTERM, 143),
        (["edges", *SMALL_SOLVE, "--bootstrap", "100000"], b"replicate", signal.SIGINT, 0),
        (["posterior", "example:zoo", "--method", "mcmc"], b"sampling", signal.SIGTERM, 143),
    ],
    ids=["fit", "edges", "bootstrap", "bootstrap with Ctrl-C", "posterior"],
)
def test_signal_saves_partial_result(tmp_path, arguments, marker, signal_number, expected_status):
    with start_on_terminal(path := tmp_path / "out.json", arguments=arguments, marker=marker) as (process, master):
        process.send_signal(signal_number)
        with suppress(OSError):  # EIO once the command has closed the terminal
            master.readall()
        assert process.wait(60) == expected_status
    text = path.read_text()
    assert json.loads(text)["edges"] and (arguments[0] == "fit" or '"interrupted"' in text)


def test_solve_under_nohup_survives_closed_terminal(tmp_path):
    with start_on_terminal(path := tmp_path / "result.json", signal.SIG_IGN) as (process, master):
        master.close()
        process.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert cmsl.Result.load(path).edges


def test_last_step_runs_once_despite_interrupt():
    calls = []

    def raise_interrupt():
        signal.raise_signal(signal.SIGINT)
        calls.append(None)
        return "result"

    assert run_to_completion(raise_interrupt) == "result" and len(calls) == 1
    with pytest.raises(KeyboardInterrupt):
        raise_interrupt()


def test_interrupted_write_keeps_old_file(tmp_path):
    model, rows = tmp_path / "model.json", tmp_path / "rows.csv"
    cmsl.solve("example:zoo", max_clique_size=2, backend="dp", columns=["hair", "milk"]).fit().save(model)
    rows.write_text("old")
    with subprocess.Popen([*COMMAND, "sample", model, "-n", "100000000", "-o", rows]) as process:
        wait_until(lambda: process.poll() or any(".csv" in name for name in _list_written_files(process)))
        process.terminate()
    assert (process.returncode, rows.read_text(), set(tmp_path.iterdir())) == (143, "old", {model, rows})


def _list_written_files(process):
    return [file.path for file in psutil.Process(process.pid).open_files() if file.position]
