"""`cmsl compare`."""

import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from cmsl.cli.load_options import with_load_options
from cmsl.cli.options import AsJson, check_not_input
from cmsl.cli.terminal import print_message
from cmsl.errors import CmslError, InputError

if TYPE_CHECKING:
    from cmsl.comparison.row import Row

_DISAGREEMENT_STATUS = 3
_BYTES_PER_UNIT = {"M": 1e6, "G": 1e9, "T": 1e12}


@with_load_options
def run_compare(
    sources: Annotated[
        list[str], Argument(metavar="FILE_OR_DIR...", help="Tables, score files, or directories of them.")
    ],
    loading: dict[str, Any],
    backends: Annotated[
        str | None,
        Option(
            metavar="A,B,C",
            help="Each is BACKEND[+PRESOLVE][:OPTION=VALUE], such as dp,bnb+bounds. Default: all exact ones.",
        ),
    ] = None,
    time_limit: Annotated[float, Option(metavar="S", help="The time limit of each run, in seconds.")] = 60,
    memory_limit: Annotated[
        str | None, Option(metavar="SIZE", help="For each run: 500MB, 4GB. Default: 90% of free memory / jobs.")
    ] = None,
    threads: Annotated[int, Option(metavar="T", help="Threads for each run.")] = 1,
    seed: Annotated[int, Option(metavar="N", help="The seed of every run.")] = 0,
    first: Annotated[
        str | None, Option(metavar="SIZES", help="Take the first n variables for each n: 8-14, or 8,10,12.")
    ] = None,
    jobs: Annotated[int, Option("--jobs", "-j", metavar="N", help="Concurrent runs on this machine.")] = 1,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="LOG.jsonl", help="Stream rows here; a rerun resumes.")
    ] = None,
    plot_directory: Annotated[Path | None, Option("--plot", metavar="DIR", help="Write the figures here.")] = None,
    plot_format: Annotated[str, Option(metavar="png|svg|pdf", help="The figures' format.")] = "png",
    failures: Annotated[Path, Option(metavar="DIR", help="Save failing instances here.")] = Path("cmsl-failures"),
    shrink_time: Annotated[float, Option(metavar="S", help="The time limit for shrinking disagreements.")] = 120,
    as_json: AsJson = False,
) -> None:
    """Run backends side by side, and check each against all the others.

    The exit status is 3 if a backend makes a false claim. A crash, a timeout or a memout is only recorded in its row.
    """
    from cmsl.comparison.driver import compare
    from cmsl.comparison.figures import check_plot_output

    if output:  # a log is written in place, and opened before the first run
        check_not_input(output, *sources)
    if plot_directory:
        check_plot_output(plot_directory, plot_format)
    comparison = compare(
        sources,
        backends,
        time_limit=time_limit,
        memory_limit=None if memory_limit is None else _parse_byte_count(memory_limit),
        threads=threads,
        seed=seed,
        first=None if first is None else _parse_sizes(first),
        jobs=jobs,
        scheduler=scheduler,
        output=output,
        failures=failures,
        shrink_time=shrink_time,
        on_row=_print_row_status if sys.stderr.isatty() else None,
        **loading,
    )
    try:  # a closed pipe must not lose the figures
        print(json.dumps(comparison.to_record()) if as_json else comparison, flush=True)
    finally:
        if plot_directory and not comparison.stopped:
            print_message(f"Wrote {len(comparison.plot(plot_directory, plot_format))} figures to {plot_directory}")
    if not comparison.agreed:
        if comparison.stopped not in (None, "interrupted"):
            print_message(f"error: {comparison.stopped}")
        raise Exit(_DISAGREEMENT_STATUS)
    if comparison.stopped:
        raise KeyboardInterrupt if comparison.stopped == "interrupted" else CmslError(comparison.stopped)


def _print_row_status(row: Row, finished_count: int, total_count: int) -> None:
    print_message(f"[{finished_count}/{total_count}] {row.instance}, n = {row.n}, {row.variant}: {row.status}")


def _parse_byte_count(text: str) -> float:
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])B?", text.upper())):
        raise InputError(f"--memory-limit takes a size such as 500MB or 4GB, not {text!r}")
    return float(size[1]) * _BYTES_PER_UNIT[size[2]]


def _parse_sizes(text: str) -> list[int]:
    sizes: list[int] = []
    for part in text.split(","):
        bounds = re.fullmatch(r"(\d{1,5})(?:(?:-|\.\.)(\d{1,5}))?", part.strip())
        if not bounds or int(bounds[2] or bounds[1]) < int(bounds[1]):
            raise InputError(f"--first takes sizes such as 12, 8-14 or 8,10,12, not {text!r}")
        sizes += range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1)
    return sizes
