"""`cmsl sample`."""

from typing import Annotated

from typer import Option

from cmsl.cli.model_options import Given, ModelFile, TableOutput, parse_evidence, write_table
from cmsl.cli.options import check_output


def run_sample(
    source: ModelFile,
    rows: Annotated[int, Option("--rows", "-n", metavar="N", help="The number of rows to draw.")] = 10,
    seed: Annotated[int, Option(metavar="N", help="The same model and seed give the same rows.")] = 0,
    given: Given = None,
    output: TableOutput = None,
) -> None:
    """Draw independent rows from a model."""
    from cmsl.model.base import Model

    check_output(output, source)
    model = Model.load(source)
    write_table(model.variables, model.sample_blocks(rows, seed, parse_evidence(given, model.variables)), output)
