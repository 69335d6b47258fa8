"""`cmsl test`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cmsl.cli.load_options import with_load_options
from cmsl.cli.options import AsJson, Source
from cmsl.cli.terminal import open_progress_bar
from cmsl.errors import InputError


@with_load_options
def run_test(
    source: Source,
    subject: Annotated[
        list[str], Argument(metavar="A B | RESULT.json", help="Two variables, or a saved result or model.")
    ],
    loading: dict[str, Any],
    given: Annotated[list[str] | None, Option(metavar="C,D", help="The variables to condition on.")] = None,
    permutations: Annotated[
        int | None, Option(metavar="B", help="Permutations for the p-value. Default: 9999 if cells are sparse.")
    ] = None,
    alpha: Annotated[
        float | None, Option(metavar="P", help="The family-wise level of a graph's tests. Default: 0.05.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same input and seed give the same permutations.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Test a conditional independence, or those that a graph implies.

    With a result, the file is read with the options that it records, except for those given here.
    """
    from cmsl.analysis.independence.api import independence, run_graph_tests
    from cmsl.data.load import load
    from cmsl.data.records import read_record
    from cmsl.data.value_types import split_names
    from cmsl.solving.audit import check_graph_structure, get_recorded_options

    report: Any
    if len(subject) == 2 and alpha is None:
        conditions = [name for text in given or [] for name in split_names(text)]
        report = independence(
            source, subject[0], subject[1], conditions, permutations=permutations, seed=seed, **loading
        )
    elif len(subject) == 1 and given is None and permutations is None:
        record = read_record(path := Path(subject[0]))
        with open_progress_bar() as on_progress:
            instance = load(source, **get_recorded_options(record, path) | loading)
            check_graph_structure(instance, record["edges"])
            report = run_graph_tests(instance, record["edges"], 0.05 if alpha is None else alpha, seed, on_progress)
    else:
        raise InputError("give two variables, with --given and --permutations, or else one result, with --alpha")
    print(json.dumps(report.to_dict()) if as_json else report)
