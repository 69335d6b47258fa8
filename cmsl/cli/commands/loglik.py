"""`cmsl loglik`."""

import json
import math
from typing import Annotated, Any

from typer import Option

from cmsl.cli.load_options import with_reading_options
from cmsl.cli.model_options import ModelFile, SkipUnknown
from cmsl.cli.options import AsJson, Source
from cmsl.errors import InputError


@with_reading_options
def run_loglik(
    model: ModelFile,
    source: Source,
    reading: dict[str, Any],
    weights: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Samples per row. Default: the column that the fit used."),
    ] = None,
    skip_unknown: SkipUnknown = False,
    as_json: AsJson = False,
) -> None:
    """Compute the log-likelihood of a table's rows under a model."""
    from cmsl.model.base import Model
    from cmsl.model.rows import read_weights

    fitted = Model.load(model)
    encoded = fitted.encode_rows(source, skip_unknown, **reading)
    counts = read_weights(encoded, fitted.options, weights)
    values = fitted.distribution.compute_log_likelihoods(encoded.values)
    if not (sample_count := int(counts.sum())):
        raise InputError("the table has no rows of data")
    total, impossible_count = float(values[counts > 0] @ counts[counts > 0]), int(counts[values == -math.inf].sum())
    mean = total / sample_count
    if as_json:
        json_total, json_mean, *rows = (x if x > -math.inf else None for x in [total, mean, *values.tolist()])
        summary = {
            "log_likelihood": json_total,
            "mean": json_mean,
            "cases": sample_count,
            "impossible": impossible_count,
        }
        print(json.dumps(summary | {"rows": rows}))
        return
    print(f"Log-likelihood: {total:.6f}\nCases:          {sample_count:,}\nMean:           {mean:.6f}")
    if impossible_count:
        print(f"The model gives probability 0 to {impossible_count:,} of the cases.")
