"""`cmsl export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cmsl.cli.model_options import NetworkFile, build_network, write_stdout
from cmsl.cli.options import check_output
from cmsl.errors import InputError


def run_export(
    source: NetworkFile,
    format: Annotated[
        str | None,
        Option("--format", metavar="dot|graphml|adjacency|formula|uai", help="Default: by the output's suffix."),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")] = None,
) -> None:
    """Write a saved graph or model in another tool's format."""
    from cmsl.data.records import read_record

    check_output(output, source)
    if output:
        build_network(read_record(source), source).export(output, format)
    elif format:
        write_stdout([build_network(read_record(source), source).to_text(format)])
    else:
        raise InputError("give --format, or -o with a name such as net.graphml")
