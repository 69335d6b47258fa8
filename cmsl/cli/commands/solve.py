"""`cmsl solve`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cmsl.cli.load_options import with_load_options
from cmsl.cli.model_options import PlotOutput, ResultOutput, check_outputs, run_all_actions, write_outputs
from cmsl.cli.options import AsJson, SolverSettings, Source, with_solver_options
from cmsl.cli.terminal import open_solve_context


@with_load_options
@with_solver_options
def run_solve(
    source: Source,
    loading: dict[str, Any],
    settings: SolverSettings,
    top: Annotated[int | None, Option(metavar="K", help="List the K best graphs.")] = None,
    certificate: Annotated[Path | None, Option(metavar="PROOF", help="Write a certificate of optimality.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Scan parent sets on a Dask cluster.")] = None,
    as_json: AsJson = False,
    output: ResultOutput = None,
    plot: PlotOutput = None,
) -> None:
    """Find the best chordal graph for a table or a score file."""
    from cmsl.search.proof import Proof
    from cmsl.solving.api import load_and_solve
    from cmsl.solving.certificates import write_certificate

    check_outputs(source, output, plot, certificate=certificate)
    proof = Proof() if certificate else None
    with open_solve_context() as context:
        result = load_and_solve(source, loading, settings, replace(context, proof=proof), top, scheduler)
    run_all_actions(
        lambda: write_outputs(result, as_json, output, plot),
        lambda: write_certificate(certificate, result, proof) if certificate and proof else None,
    )
