"""Convert a `RawTable` to the `Dataset` that is scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from cmsl.data import type_inference, validation
from cmsl.data.column import Column, RawTable, format_names
from cmsl.data.keywords import Scope
from cmsl.data.legacy import ReadingRules, get_reading_rules
from cmsl.data.levels import are_numbers, compute_bins, find_similar_labels, get_levels, match_stated_order
from cmsl.data.missing_codes import report_ambiguous_labels, report_missing_codes, report_placeholders
from cmsl.data.options import ALL_COLUMNS, COLUMN_TYPES, Options
from cmsl.data.type_inference import MAX_CODE_COUNT, MAX_LEVEL_COUNT, MAX_RATING_VALUES
from cmsl.data.weights import read_weights, scale_sampling_weights
from cmsl.errors import InputError, format_option
from cmsl.scores.rank import RankBIC
from cmsl.scores.registry import get_mixed_score_name
from cmsl.structures.dataset import MISSING_CODE, MISSING_LABEL, BlockType, Dataset, Variable
from cmsl.structures.margin import SmoothedMargin


def select_variables(names: Sequence[str], options: Options) -> list[int]:
    """Return the indices in `names` of `options.columns` (default: all), minus the excluded and weight columns."""
    indices = {name: v for v, name in enumerate(names)}
    for keyword, value in options.to_keywords(Scope.SELECTION | Scope.WEIGHTS | Scope.COLUMN_TYPE).items():
        for name in [value] if isinstance(value, str) else value:
            if name not in indices and not (name == ALL_COLUMNS and keyword in COLUMN_TYPES):
                matches = get_close_matches(name, names, 1)
                hint = f"did you mean {matches[0]!r}?" if matches else f"the first are {list(names[:6])}"
                raise InputError(f"{format_option(keyword)} names {name!r}, which is not a column; {hint}")
    excluded = {*(options.exclude or []), *options.to_keywords(Scope.WEIGHTS).values()}
    requested = dict.fromkeys(names if options.columns is None else options.columns)
    if not (variables := [indices[name] for name in requested if name not in excluded]):
        raise InputError("there are no columns to use as variables")
    return variables


def build_dataset(raw_table: RawTable, options: Options) -> tuple[Dataset, list[str]]:
    """Return the selected, typed and encoded columns with notes on them, or raise one error for all problems."""
    rules, raw_table = get_reading_rules(options), raw_table.copy()
    is_missing_a_level = (options.missing_as or rules.missing_as) == "level"
    variables = select_variables([column.name for column in raw_table.columns], options)
    weights = read_weights(raw_table.columns, options)
    raw_table.columns = [raw_table.columns[v] for v in variables]
    raw_table.filter_rows(weights > 0, "of weight 0")
    sampling_weights = weights[weights > 0]
    weights = np.ones(len(sampling_weights), np.int64) if options.sampling_weights else sampling_weights
    if not len(weights):
        raise InputError("the table has no rows of data")
    if options.score_column_types == "continuous" and options.blocks is None:
        options.reject_options(("bins", "categorical", "similar_labels"), f"the score {options.score}")

    if rules.find_numeric_columns:
        numeric_names = rules.find_numeric_columns(raw_table.columns, int(weights.sum()), options)
    else:
        if not options.to_keywords(Scope.WEIGHTS):
            validation.reject_symmetric_matrix(raw_table.columns)
        _drop_non_variables(raw_table, weights, is_missing_a_level, options)
        numeric_names = _find_numeric_columns(raw_table, int(weights.sum()), options)
    binned_names = {name for name in numeric_names if options.bins and not options.get_column_type(name)}
    _validate_columns(raw_table, numeric_names, binned_names, options, rules)
    rows = _drop_incomplete_rows(raw_table, numeric_names) if options.drop_missing else slice(None)
    weights, draw_count = weights[rows], 1
    if options.sampling_weights:
        weights, draw_count = scale_sampling_weights(sampling_weights[rows])
    encoded = [
        (Variable(column.name), column.get_finite_numbers())
        if column.name in numeric_names and column.name not in binned_names
        else _encode_categorical(column, weights, column.name in binned_names, is_missing_a_level, options)
        for column in raw_table.columns
    ]
    dataset = Dataset(tuple(pair[0] for pair in encoded), tuple(pair[1] for pair in encoded), weights, draw_count)
    orders = {v: order for v, name in enumerate(dataset.names) if (order := options.get_stated_order(name))}
    dataset = dataset.sort_levels({v: match_stated_order(dataset.variables[v], order) for v, order in orders.items()})
    return dataset, [*raw_table.notes, *_generate_notes(dataset, options)]


def _generate_notes(dataset: Dataset, options: Options) -> Iterator[str]:
    if options.sampling_weights:
        yield f"the cases are the effective sample size of the weights {options.sampling_weights!r}"
    if options.bins and all(variable.bin_edges is None for variable in dataset.variables):
        yield f"{format_option('bins')} matched no column"
    if options.missing_as == "level" and not any(MISSING_LABEL in levels for levels in dataset.levels):
        yield f"{format_option('missing_as')} matched no categorical cell"
    if constant := [v for v, arity in enumerate(dataset.arities) if arity == 1 and dataset.get_missing_mask(v).any()]:
        names = format_names(dataset.variables[v].name for v in constant)
        yield f"only one label in {names} (if a blank means no, give {format_option('missing_as', 'level')})"


def _drop_non_variables(raw_table: RawTable, weights: np.ndarray, is_missing_a_level: bool, options: Options) -> None:
    """Drop empty columns, and the identifiers and free text that no option requests."""
    names_by_reason: dict[str, list[str]] = {}
    remaining = []
    for column in raw_table.columns:
        is_requested = options.get_column_type(column.name) or (options.columns and column.numbers is not None)
        was_omitted = options.blocks is not None and column.name not in options.blocks
        is_requested = is_requested or (options.blocks is not None and not was_omitted)
        reason = type_inference.get_exclusion_reason(column, weights, is_missing_a_level, was_omitted)
        if reason and (not is_requested or reason == "empty"):
            names_by_reason.setdefault(reason, []).append(column.name)
        else:
            remaining.append(column)
    notes = [f"left out {format_names(names, 12)} ({reason})" for reason, names in names_by_reason.items()]
    if not remaining:
        raw_table.raise_on_errors()
        hint = f"; give {format_option('categorical', ALL_COLUMNS)} for categories" * (
            list(names_by_reason) != ["empty"]
        )
        raise InputError(f"no variable remains: {', '.join(notes)}{hint}")
    raw_table.columns = remaining
    raw_table.notes += notes


def _find_numeric_columns(raw_table: RawTable, sample_count: int, options: Options) -> set[str]:
    """Return the names of the columns that are continuous or binned."""
    types = {column: options.get_column_type(column.name) for column in raw_table.columns}
    untyped = [column for column in raw_table.columns if not types[column]]
    numeric_names = {column.name for column in raw_table.columns if types[column] == "continuous"}
    is_categorical_score = options.score_column_types == "categorical"
    numeric_names |= {
        column.name
        for column in raw_table.columns
        if types[column] == "ordinal"
        and not (is_categorical_score or options.get_stated_order(column.name))
        and type_inference.has_many_numbers(column, sample_count)
    }
    numeric_names |= {column.name for column in untyped if type_inference.has_non_numeric_values(column)}
    if options.score_column_types == "continuous":
        return numeric_names | {column.name for column in untyped if column.numbers is not None}
    if not options.to_keywords(Scope.WEIGHTS):
        undeclared = [column for column in untyped if column.declared is None]
        raw_table.errors += validation.report_frequency_columns(undeclared, raw_table.columns)
    candidates = [column for column in untyped if type_inference.has_many_numbers(column, sample_count)]
    declared = {column for column in untyped if column.is_declared_continuous and not is_categorical_score}
    coded = [] if options.bins else _find_code_columns(candidates, raw_table.columns, sample_count, options)
    if coded := [column for column in coded if column not in declared]:
        raw_table.notes.append(f"took the numbers in {format_names(column.name for column in coded)} for codes")
    numeric_names |= {column.name for column in set(candidates).difference(coded)}
    if is_categorical_score or options.bins:
        return numeric_names
    numeric_names |= {column.name for column in declared}
    remaining = [column for column in raw_table.columns if column.name not in numeric_names]
    if numeric_names and all(not types[column] and _is_constant_or_fractional(column) for column in remaining):
        return numeric_names | {column.name for column in remaining}
    return numeric_names


def _find_code_columns(
    candidates: list[Column], columns: list[Column], sample_count: int, options: Options
) -> list[Column]:
    """Return the `candidates` that are codes by the options or their form. `choose_score` tests the others."""
    if options.blocks is not None or not candidates:
        recorded = (column for column in candidates if options.blocks.get(column.name) == "indicator")
        return [column for column in recorded if not type_inference.is_fractional(column)]
    if options.score_column_types == "categorical":
        return [
            c for c in candidates if type_inference.is_zero_padded(c) or type_inference.can_be_levels(c, sample_count)
        ]
    is_conjugate = options.to_keywords(Scope.SCORING) and options.score != RankBIC.name
    # BDeu's parameter on a table of nothing but small integers is evidence of codes, however many they are.
    is_coded = options.ess is not None and not options.score and all(map(type_inference.has_only_digits, columns))
    max_count = MAX_LEVEL_COUNT if is_coded else MAX_CODE_COUNT
    if is_conjugate and all(type_inference.can_be_codes(column, sample_count, max_count) for column in candidates):
        return candidates
    return list(filter(type_inference.is_zero_padded, candidates))


def _is_constant_or_fractional(column: Column) -> bool:
    is_constant = not column.has_more_values_than(1) and column.numbers is not None
    return column.declared is None and (is_constant or type_inference.is_fractional(column))


def _validate_columns(
    raw_table: RawTable, numeric_names: set[str], binned_names: set[str], options: Options, rules: ReadingRules
) -> None:
    """Raise an `InputError` for the columns that do not fit their type or the score, and for all earlier errors."""
    numeric = [column for column in raw_table.columns if column.name in numeric_names]
    categorical = [column for column in raw_table.columns if column.name not in numeric_names]
    raw_table.errors += validation.report_invalid_numbers(numeric, options)
    if rules.detects_missing_codes:
        raw_table.errors += report_missing_codes(numeric, categorical, options)
        raw_table.errors += report_ambiguous_labels(categorical, options)
        raw_table.errors += report_placeholders(categorical, options)
    continuous_names = [column.name for column in numeric if column.name not in binned_names]
    mixed_score = options.score_column_types and format_option("score", get_mixed_score_name(options.score))
    if options.score_column_types == "continuous" and categorical:
        names = [column.name for column in categorical]
        raw_table.errors.append(
            f"the score {options.score} takes only continuous variables, not the categories in {format_names(names)}; "
            f"give {mixed_score}, or {options.format_extended('exclude', names)}"
        )
    elif options.score_column_types == "categorical" and continuous_names:
        names = continuous_names if len(continuous_names) <= 10 else [ALL_COLUMNS]
        hint = (
            f", or {format_option('bins', 3)} to bin them, or {options.format_extended('categorical', names)} for codes"
        )
        raw_table.errors.append(
            f"the score {options.score} takes only categorical variables, not the continuous values in "
            f"{format_names(continuous_names)}; give {mixed_score}{'' if options.continuous else hint}"
        )
    similar = {
        c.name: pair for c in categorical if not options.get_column_type(c.name) and (pair := find_similar_labels(c))
    }
    if similar and not options.similar_labels and rules.rejects_ambiguity:
        raw_table.errors.append(
            f"there are similar labels such as {' and '.join(map(repr, next(iter(similar.values()))))} in "
            f"{format_names(similar)}; give {format_option('similar_labels', 'merge')} if they are one level, "
            f"or {format_option('similar_labels', 'keep')} if they are two"
        )
    elif options.similar_labels and not similar:
        raw_table.notes.append(f"{format_option('similar_labels')} matched no labels")
    raw_table.raise_on_errors()


def _drop_incomplete_rows(raw_table: RawTable, numeric_names: set[str]) -> np.ndarray:
    """Drop the rows that have a missing value, and return the mask of the others."""
    is_complete = np.ones(raw_table.row_count, bool)
    for column in raw_table.columns:
        is_complete &= ~(np.isnan(column.get_finite_numbers()) if column.name in numeric_names else column.missing_mask)
    if not is_complete.any():
        raise InputError(f"{format_option('drop_missing')} leaves no rows: each has a missing value")
    if is_complete.all():
        raw_table.notes.append(f"{format_option('drop_missing')} matched no row")
    raw_table.filter_rows(is_complete, "with missing cells")
    return is_complete


def _encode_categorical(
    column: Column, weights: np.ndarray, is_binned: bool, is_missing_a_level: bool, options: Options
) -> tuple[Variable, np.ndarray]:
    merges_similar = options.similar_labels == "merge" and not is_binned and not options.get_column_type(column.name)
    levels, edges = (
        compute_bins(column, weights, options.bins, not options.sampling_weights)
        if is_binned
        else (get_levels(column, merges_similar), None)
    )
    codes = column.compute_level_codes(levels, edges, merges_similar)
    if is_missing_a_level and (codes < 0).any():
        codes, levels = np.where(codes < 0, len(levels), codes), (*levels, MISSING_LABEL)
    block = "linear" if is_binned else _get_initial_block(column, levels, options)
    variable = Variable(column.name, levels, edges, merges_similar, "indicator" if MISSING_LABEL in levels else block)
    if is_binned and not column.is_empty:
        margin = SmoothedMargin.from_column(column.get_finite_numbers(), weights, not options.sampling_weights)
        variable = replace(variable, bin_margin=margin)
    return variable, np.where(codes < 0, MISSING_CODE, codes).astype(np.uint16)


def _get_initial_block(column: Column, levels: tuple[str, ...], options: Options) -> BlockType | None:
    """Return "linear" if `levels` are in their order, "indicator" if they have none, and None if that is unknown."""
    column_type, is_numeric = options.get_column_type(column.name), are_numbers(column.strip_unit(levels))
    if column_type == "ordinal":
        if not (options.get_stated_order(column.name) or column.declared or len(levels) <= 2 or is_numeric):
            hint = format_option("ordinal", {column.name: list(levels[:MAX_CODE_COUNT])})
            raise InputError(f"the labels of column {column.name!r} do not show their order; sort them in {hint}")
        return "linear"
    if column_type or column.declared is not None:
        has_order = column.declared_order and set(column.missing_codes).isdisjoint(levels)  # "Don't know" has no rank
        return "linear" if has_order and not column_type else "indicator"
    if is_numeric:
        return "indicator" if len(levels) > MAX_RATING_VALUES else "linear"  # more values were taken for codes
    return None
