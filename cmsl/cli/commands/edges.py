"""`cmsl edges`."""

from typing import Annotated, Any

from typer import Option

from cmsl.cli.load_options import with_load_options
from cmsl.cli.model_options import PlotOutput, ResultOutput, check_outputs, write_outputs
from cmsl.cli.options import AsJson, SolverSettings, Source, with_solver_options
from cmsl.cli.terminal import open_solve_context
from cmsl.errors import CmslError


@with_load_options
@with_solver_options
def run_edges(
    source: Source,
    loading: dict[str, Any],
    settings: SolverSettings,
    absent: Annotated[int, Option(metavar="N", help="List the N absent edges with the smallest loss.")] = 5,
    bootstrap: Annotated[int, Option(metavar="B", help="Also count each edge in B resampled tables.")] = 0,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Solve the replicates on a Dask cluster.")] = None,
    as_json: AsJson = False,
    output: ResultOutput = None,
    plot: PlotOutput = None,
) -> None:
    """Measure how much the optimal score depends on each edge.

    An edge's loss is the optimal score minus the best score without it. The time limit covers all solves.
    """
    from cmsl.analysis.edge_losses import measure_edges
    from cmsl.data.load import load

    check_outputs(source, output, plot)
    with open_solve_context() as context:
        result = measure_edges(load(source, **loading), settings, absent, context, bootstrap, scheduler)
    write_outputs(result, as_json, output, plot)
    if result.firmness and result.firmness.stopped not in (None, "time limit", "interrupted"):
        raise CmslError(result.firmness.stopped)
