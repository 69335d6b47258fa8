"""`cmsl predict` and `cmsl impute`."""

from typing import Annotated, Any

from typer import Option

from cmsl.cli.load_options import with_reading_options
from cmsl.cli.model_options import ModelFile, SkipUnknown, TableOutput, is_parquet, write_table
from cmsl.cli.options import Source, check_output


@with_reading_options
def run_predict(
    model: ModelFile,
    source: Source,
    reading: dict[str, Any],
    target: Annotated[str, Option(metavar="COLUMN", help="The variable to predict. The table need not have it.")],
    skip_unknown: SkipUnknown = False,
    output: TableOutput = None,
) -> None:
    """Predict one variable in each row of a table."""
    from cmsl.model.base import Model

    check_output(output, model, source)
    columns = Model.load(model).predict(source, target, skip_unknown=skip_unknown, **reading)
    write_table(tuple(columns), [list(columns.values())], output)


@with_reading_options
def run_impute(
    model: ModelFile,
    source: Source,
    reading: dict[str, Any],
    draws: Annotated[
        int | None,
        Option(metavar="M", help="Multiple imputation: write M random completions, in the long layout of mice."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same model and seed give the same draws.")] = 0,
    skip_unknown: SkipUnknown = False,
    output: TableOutput = None,
) -> None:
    """Impute the missing values of a table."""
    from cmsl.model.base import Model

    check_output(output, model, source)
    fitted = Model.load(model)
    encoded = fitted.encode_rows(source, skip_unknown, **reading)
    columns = fitted.impute_encoded(encoded, draws, seed, keeps_text=not is_parquet(output))
    # R reads an empty field of text as a label.
    write_table(tuple(columns), [list(columns.values())], output, "NA" if draws else '""')
