"""`cmsl score`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cmsl.cli.load_options import with_load_options
from cmsl.cli.options import Source, check_output
from cmsl.cli.terminal import print_message


@with_load_options
def run_score(
    source: Source,
    loading: dict[str, Any],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The score file to write.")],
    format: Annotated[
        str | None, Option(metavar="junctor|adjunct|jkl", help="Default: jkl for a .jkl name, and junctor otherwise.")
    ] = None,
    threads: Annotated[int | None, Option(metavar="T", min=1, max=1024, help="Default: every core.")] = None,
) -> None:
    """Write the score of every set of variables, for other solvers or for later runs."""
    from cmsl.data.load import load
    from cmsl.data.score_files import check_format, save_scores

    format = format or ("jkl" if output.suffix.lower() == ".jkl" else "junctor")
    check_format(format)
    check_output(output, source)
    instance = load(source, **loading)
    print_message(f"Read: {instance.description}")
    save_scores(instance, output, format, threads)
    print_message(f"Wrote {instance.score.name} scores of sets of up to {instance.clique_limit} variables to {output}")
