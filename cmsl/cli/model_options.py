"""Arguments and output functions shared by the commands that write results, plots and tables."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cmsl.cli.options import check_output
from cmsl.errors import CmslError, InputError, format_option
from cmsl.runtime.files import replace_atomically
from cmsl.runtime.interrupts import run_to_completion
from cmsl.runtime.text import escape_controls

if TYPE_CHECKING:
    from cmsl.model.network import GraphMixin
    from cmsl.solving.result import Result

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model that `cmsl fit` saved.")]
NetworkFile = Annotated[Path, Argument(metavar="RESULT.json", help="A saved result or model.")]
ResultOutput = Annotated[Path | None, Option("--output", "-o", metavar="RESULT.json", help="Save the result.")]
PlotOutput = Annotated[Path | None, Option("--plot", metavar="NET.svg", help="Draw the graph, as .svg, .png or .pdf.")]
TableOutput = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="CSV, or Parquet if it ends in .parquet. Default: standard output."),
]
Given = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="An observed value. Repeat it for each variable.")
]
SkipUnknown = Annotated[bool, Option("--skip-unknown", help="Marginalize values whose level is not in the model.")]


def parse_evidence(given: list[str] | None, variables: Sequence[str]) -> dict[str, str]:
    """Parse each NAME=VALUE in `given`. Both may contain `=`, so the longest matching name in `variables` is used."""
    evidence: dict[str, str] = {}
    for text in given or []:
        if "=" not in text:
            raise InputError(f"--given takes NAME=VALUE, not {text!r}")
        matches = (name for name in variables if text.startswith(name + "="))
        name = max(matches, key=len, default=text.partition("=")[0])
        if evidence.setdefault(name, value := text[len(name) + 1 :]) != value:
            raise InputError(f"the evidence is impossible: {name!r} is given two different values")
    return evidence


def build_network(record: dict[str, Any], path: Path) -> GraphMixin:
    """Return the model or result in `record`, which was read from `path`."""
    from cmsl.model.base import FORMAT, Model
    from cmsl.solving.result import Result

    return (Model if record.get("format") == FORMAT else Result).from_record(record, path)


def check_outputs(source: str, output: Path | None, plot: Path | None, **other_paths: Path | None) -> None:
    """Raise an error, before solving, if an output is unwritable, is `source`, or has the path of another output."""
    from cmsl.model.export.graph_plot import infer_plot_format

    keyword_by_path: dict[Path, str] = {}
    for keyword, path in {"output": output, "plot": plot, **other_paths}.items():
        check_output(path, source)
        if path and (first_keyword := keyword_by_path.setdefault(path.resolve(), keyword)) != keyword:
            raise InputError(f"{format_option(first_keyword)} and {format_option(keyword)} both name {path}")
    if plot:
        infer_plot_format(plot)


def write_outputs(result: Result, as_json: bool, output: Path | None, plot: Path | None) -> None:
    """Save, print and plot `result`. A signal interrupts only the last two, which can block."""
    run_all_actions(
        lambda: run_to_completion(lambda: result.save(output)) if output else None,
        lambda: print(run_to_completion(result.to_json if as_json else result.__str__), flush=True),
        lambda: result.plot(plot) if plot else None,
    )


def run_all_actions(*actions: Callable[[], None]) -> None:
    """Call all `actions` even if some fail. Then raise the first error, or a broken pipe only if there is no other."""
    failures: list[Exception] = []
    for action in actions:
        try:
            action()
        except (CmslError, OSError, MemoryError) as error:
            failures.append(error)
    if failures:
        raise min(failures, key=lambda error: isinstance(error, BrokenPipeError))


def write_table(
    names: tuple[str, ...], blocks: Iterable[list[Any]], output: Path | None, missing_text: str = '""'
) -> None:
    """Write the columns in `blocks` with the header `names`, to `output` or else to stdout, as CSV or Parquet."""
    from cmsl.model.export.tables import format_csv_rows, write_parquet

    lines = format_csv_rows(names, blocks, missing_text)
    if output is None:
        write_stdout(lines)
        return
    with replace_atomically(output) as temporary_path:
        if is_parquet(output):
            write_parquet(temporary_path, names, blocks)
            return
        with temporary_path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(lines)


def is_parquet(output: Path | None) -> bool:
    return output is not None and output.suffix.lower() == ".parquet"


def write_stdout(texts: Iterable[str]) -> None:
    """Write `texts` to stdout as UTF-8. Control characters are escaped only if stdout is a terminal."""
    for text in texts:
        if sys.stdout.isatty():
            print("\n".join(map(escape_controls, text.split("\n"))), end="")
        else:
            sys.stdout.buffer.write(text.encode())
