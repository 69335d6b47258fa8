"""`cmsl query`."""

import json
from typing import Annotated

from typer import Argument

from cmsl.cli.model_options import Given, ModelFile, parse_evidence
from cmsl.cli.options import AsJson


def run_query(
    source: ModelFile,
    targets: Annotated[list[str], Argument(metavar="TARGET...", help="One variable, or several jointly.")],
    given: Given = None,
    as_json: AsJson = False,
) -> None:
    """Compute the distribution of some variables, given the values of others."""
    from cmsl.model.base import Model

    model = Model.load(source)
    distribution = model.query(targets, parse_evidence(given, model.variables))
    print(json.dumps(distribution.to_dict()) if as_json else distribution)
