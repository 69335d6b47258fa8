"""`cmsl generate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cmsl.cli.options import check_output
from cmsl.runtime.text import escape_controls


def run_generate(
    kind: Annotated[
        str, Argument(metavar="KIND", help="Data: chordal or bayes. Score tables: random, tied or parity.")
    ],
    variables: Annotated[int, Option("--variables", "-n", metavar="N", help="The number of variables.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .csv for data, or a .score for a table.")],
    seed: Annotated[int, Option(metavar="N", help="The same options and seed give the same file.")] = 0,
    rows: Annotated[int | None, Option(metavar="R", help="Rows of data. Default: 1000.")] = None,
    density: Annotated[
        str | None, Option(metavar="sparse|dense", help="1 to 2 parents each (the default), or 3 to 5.")
    ] = None,
    levels: Annotated[int | None, Option(metavar="L", help="Each variable takes 2 to L values. Default: 3.")] = None,
    max_clique_size: Annotated[
        int | None, Option(metavar="K", help="Limit families, or the scored sets, to K variables.")
    ] = None,
) -> None:
    """Write a seeded instance. For data, also write the true graph to NAME.truth.json."""
    from cmsl.data.generators import NETWORKS, TRUTH_SUFFIX, generate

    check_output(output)
    if kind in NETWORKS:
        check_output(output.with_suffix(TRUTH_SUFFIX))
    generated = generate(
        kind, variables, seed=seed, rows=rows, density=density, levels=levels, max_clique_size=max_clique_size
    )
    for path in generated.save(output):
        print(escape_controls(f"Wrote {path}"))
