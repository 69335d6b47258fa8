"""`cmsl plot`."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from typer import Option

from cmsl.cli.model_options import NetworkFile, build_network
from cmsl.cli.options import check_output
from cmsl.cli.terminal import print_message
from cmsl.errors import InputError


def run_plot(
    source: NetworkFile,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="NET.svg", help="A .svg, .png or .pdf file. Default: RESULT.svg.")
    ] = None,
    only: Annotated[str | None, Option(metavar="graph|tree", help="Draw only this panel.")] = None,
    width: Annotated[float | None, Option(metavar="INCHES", help="Default: the width for 12-point labels.")] = None,
    group: Annotated[
        list[str] | None, Option(metavar="LABEL=A,B*", help="Colour some variables. Repeat it for each group.")
    ] = None,
    around: Annotated[str | None, Option(metavar="NAME", help="Draw one variable's neighbourhood.")] = None,
) -> None:
    """Draw the graph of a saved result, model or posterior, and its junction tree."""
    from cmsl.analysis.posterior.result import FORMAT, Posterior
    from cmsl.data.records import read_record

    path = output or source.parent / f"{source.stem}.svg"
    if output is None and path.exists():
        raise InputError(f"{path} exists; name it with -o to replace it")
    check_output(path, source)
    record = read_record(source)
    network = (Posterior.from_record if record.get("format") == FORMAT else build_network)(record, source)
    network.plot(path, only=only, width=width, groups=_parse_groups(group or [], network.variables), around=around)
    if output is None:
        print_message(f"Wrote {path}")


def _parse_groups(texts: list[str], variables: tuple[str, ...]) -> dict[str, str]:
    """Return the group label of each variable that a LABEL=PATTERN,... in `texts` matches."""
    from cmsl.data.value_types import split_names

    groups: dict[str, str] = {}
    for text in texts:
        label, _, members = text.partition("=")
        if not members:
            raise InputError(f"--group takes LABEL=NAME,NAME, not {text!r}")
        for pattern in split_names(members):
            matches = [] if pattern in variables else [name for name in variables if fnmatchcase(name, pattern)]
            groups |= dict.fromkeys(matches or [pattern], label)
    return groups
