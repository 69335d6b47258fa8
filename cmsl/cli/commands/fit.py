"""`cmsl fit`."""

import json
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cmsl.cli.load_options import with_load_options
from cmsl.cli.model_options import PlotOutput, check_outputs, run_all_actions
from cmsl.cli.options import AsJson, SolverSettings, Source, check_output, with_solver_options
from cmsl.cli.terminal import open_solve_context


@with_load_options
@with_solver_options
def run_fit(
    source: Source,
    loading: dict[str, Any],
    settings: SolverSettings,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    graph: Annotated[
        Path | None, Option(metavar="RESULT.json", help="Fit this graph, with its options, and do not solve.")
    ] = None,
    smoothing: Annotated[
        float | None, Option(metavar="A", help="The total pseudocount of each clique, or margin under rank-bic.")
    ] = None,
    as_json: AsJson = False,
    plot: PlotOutput = None,
) -> None:
    """Find the best graph for a table, fit its parameters, and save the model."""
    from cmsl.data.load import load
    from cmsl.data.records import read_record
    from cmsl.model.fitting import check_fittable, fit_graph
    from cmsl.solving.audit import load_recorded_instance
    from cmsl.solving.runner import solve_instance
    from cmsl.verifier import verify

    check_outputs(source, output, plot)
    if graph:
        check_output(output, graph)
        check_output(plot, graph)
        record = read_record(graph)
        instance = load_recorded_instance(source, record, graph, loading)
        edges, score = record["edges"], verify(instance, record["edges"])
        report = json.dumps({"score": score, "edges": edges}) if as_json else f"Score:   {score:.6f}"
    else:
        with open_solve_context() as context:
            instance = load(source, **loading)
            check_fittable(instance, smoothing)
            result = solve_instance(instance, settings, context)
        edges, report = result.edges, result.to_json() if as_json else str(result)
    fit_model = cache(lambda: fit_graph(instance, edges, smoothing))
    run_all_actions(
        lambda: fit_model().save(output),
        lambda: print(report, flush=True),
        lambda: fit_model().plot(plot) if plot else None,
    )
