"""The one-line summary of a dataset. Results store it and `verify` compares it, so its wording is fixed."""

import math
from collections.abc import Iterator
from itertools import islice

from cmsl.data.column import format_count, format_names
from cmsl.data.levels import are_numbers
from cmsl.scores.rank import RankBIC
from cmsl.structures.dataset import MISSING_LABEL, Dataset

_MAX_LISTED_ORDERS = 5


def describe_dataset(dataset: Dataset) -> str:
    """Return the numbers of rows, variables, levels and missing values in `dataset`, as text."""
    rows = format_count(len(dataset.weights), "row")
    if dataset.sample_count != len(dataset.weights):
        rows += f" ({format_count(dataset.sample_count, 'case')})"
    parts = [rows]
    for column_type, variables in (("categorical", dataset.categorical), ("continuous", dataset.continuous)):
        if variables:
            subset = dataset.select(variables)
            text = format_count(len(variables), f"{column_type} variable")
            if binned_count := sum(variable.bin_edges is not None for variable in subset.variables):
                text += f" ({binned_count:,} binned)"
            if len(dataset.names) - len(variables) >= len(variables) + (column_type == "categorical"):
                text += f" ({format_names(subset.names, 12)})"  # only the rarer type is listed by name
            if column_type == "categorical":
                min_arity, max_arity = min(subset.arities), max(subset.arities)
                text += f" with {f'{min_arity:,} to ' * (min_arity < max_arity)}{format_count(max_arity, 'level')}"
            parts.append(text)
    level_count = sum(
        int(dataset.weights[codes == len(levels) - 1].sum())
        for levels, codes in zip(dataset.levels, dataset.columns, strict=True)
        if levels[-1:] == (MISSING_LABEL,)
    )
    unobserved_count = sum(int(dataset.weights[dataset.get_missing_mask(v)].sum()) for v in range(len(dataset.names)))
    counts = {f"kept as the level {MISSING_LABEL}": level_count, "unobserved": unobserved_count}
    missing_counts = {treatment: math.ceil(count / dataset.draw_count) for treatment, count in counts.items()}
    missing = [
        f"{format_count(count, 'missing cell')} ({treatment})" for treatment, count in missing_counts.items() if count
    ]
    return ", ".join(parts + (missing or ["no missing cells"]))


def describe_blocks(score: RankBIC) -> Iterator[str]:
    """Yield notes on how `score` encodes each variable, and on what it estimated."""
    variables = score.data.variables
    ordered = [variable for variable in variables if variable.is_ordered]
    yield f"ranked {format_count(len(ordered), 'ordered variable')}"
    if quadratic := [variable.name for variable in ordered if variable.block_type == "quadratic"]:
        yield f"allowed U-shaped effects of {format_names(quadratic, 12)}"
    if nominal := [variable.name for variable in variables if variable.block_type == "indicator"]:
        yield f"took {format_names(nominal, 12)} as unordered"
    worded = [variable for variable in ordered if variable.bin_edges is None and not are_numbers(variable.levels or ())]
    names_by_order: dict[tuple[str, ...], list[str]] = {}
    for variable in sorted(worded, key=lambda variable: -len(variable.levels or ())):
        levels = variable.levels or ()
        order = next((order for order in names_by_order if tuple(filter(levels.__contains__, order)) == levels), levels)
        names_by_order.setdefault(order, []).append(variable.name)
    for order, names in islice(names_by_order.items(), _MAX_LISTED_ORDERS):
        yield f"ordered {' < '.join(map(repr, order[:12]))}{' < ...' * (len(order) > 12)} in {format_names(names, 3)}"
    if score.data.incomplete_mask.any():
        yield "estimated the correlations from the observed cells by EM, and scored graphs on that estimate"
        if pairs := [f"{variables[u].name} -- {variables[v].name}" for u, v in score.find_unobserved_pairs()]:
            yield f"no evidence on {format_names(pairs, 3)}, which are not observed together"
