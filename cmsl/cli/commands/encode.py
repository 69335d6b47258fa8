"""`cmsl encode`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cmsl.cli.load_options import with_load_options
from cmsl.cli.options import Source, check_output
from cmsl.cli.terminal import print_message


@with_load_options
def run_encode(
    source: Source,
    loading: dict[str, Any],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="MODEL",
            help=".wcnf for MaxSAT, .pb or .pbtxt for CP-SAT, .lp for ASP, .smt2 for SMT.",
        ),
    ],
    presolve: Annotated[
        str, Option(metavar="none|bounds|clusters|lp", help="The presolve level that prunes candidate cliques.")
    ] = "bounds",
    cuts: Annotated[bool, Option(help="Add cutting planes to a CP-SAT model.")] = True,
) -> None:
    """Write the problem as a MaxSAT, CP-SAT, ASP or SMT model, for other solvers."""
    from cmsl.data.load import load
    from cmsl.solving.encode import check_suffix, write_model
    from cmsl.solving.settings import Settings

    Settings(presolve=presolve)  # validates the level
    check_suffix(output)
    check_output(output, source)
    instance = load(source, **loading)
    print_message(f"Read: {instance.description}")
    parent_set_count = write_model(instance, output, presolve, cuts)
    print_message(f"Wrote a model with {parent_set_count:,} parent sets to {output}")
