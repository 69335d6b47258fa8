"""`cmsl posterior`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cmsl.cli.load_options import with_load_options
from cmsl.cli.model_options import PlotOutput, check_outputs, run_all_actions
from cmsl.cli.options import AsJson, SolverSettings, Source, with_solver_options
from cmsl.cli.terminal import open_solve_context
from cmsl.errors import InputError
from cmsl.runtime.interrupts import run_to_completion

_GRAPH_COUNT = 1000


@with_load_options
@with_solver_options
def run_posterior(
    source: Source,
    loading: dict[str, Any],
    settings: SolverSettings,
    method: Annotated[str, Option(metavar="exact|mcmc", help="Default: exact, if that fits.")] = "auto",
    as_json: AsJson = False,
    output: Annotated[Path | None, Option("--output", "-o", metavar="POSTERIOR.json", help="Save it.")] = None,
    plot: PlotOutput = None,
    heat_map: Annotated[Path | None, Option(metavar="MAP.svg", help="Draw all pairs as a grid.")] = None,
    graphs: Annotated[Path | None, Option(metavar="FILE.jsonl", help="Sample, and write the graphs.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help=f"Graphs to write. Default: {_GRAPH_COUNT}.")] = None,
) -> None:
    """Compute the probability of each edge over all chordal graphs.

    The prior is uniform on the allowed graphs, and --edge-penalty shifts it towards sparse ones.
    """
    from cmsl.analysis.posterior.api import compute_posterior
    from cmsl.data.load import load
    from cmsl.model.export.graph_plot import infer_plot_format

    check_outputs(source, output, plot, heat_map=heat_map, graphs=graphs)
    if heat_map:
        infer_plot_format(heat_map, "matplotlib")
    if samples is not None and not graphs:
        raise InputError("--samples is the number of graphs for --graphs FILE.jsonl, which is not given")
    graph_count = (_GRAPH_COUNT if samples is None else samples) if graphs else 0
    with open_solve_context() as context:
        posterior = compute_posterior(load(source, **loading), settings, method, graph_count, context)
    run_all_actions(
        lambda: run_to_completion(lambda: posterior.save(output)) if output else None,
        lambda: run_to_completion(lambda: posterior.save_graphs(graphs)) if graphs else None,
        lambda: print(posterior.to_json() if as_json else posterior, flush=True),
        lambda: posterior.plot(plot) if plot else None,
        lambda: posterior.heat_map(heat_map) if heat_map else None,
    )
