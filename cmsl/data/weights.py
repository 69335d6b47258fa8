"""Row weights: counts of samples, or the sampling weights of a survey."""

import math
from copy import replace

import numpy as np

from cmsl.data.column import Column, RawTable
from cmsl.data.keywords import Scope
from cmsl.data.limits import check_limit
from cmsl.data.options import Options
from cmsl.errors import InputError, format_option
from cmsl.structures.dataset import MAX_SAMPLES

_MAX_DRAW_COUNT = 1024  # a sampling weight is rounded to this fraction of a sample
_MIN_SURVEY_ROWS = 30
_MIN_SURVEY_MEDIAN = 5
_MAX_SURVEY_UNIT_FRACTION = 0.005
_MAX_CELLS_PER_ROW = 10


def apply_declared_weights(raw_table: RawTable, options: Options) -> Options:
    """Return `options` with the weight variable that the source declares, unless they name it or other weights."""
    column = next((column for column in raw_table.columns if column.is_declared_weight), None)
    if column is None:
        return options
    mentions = (*options.to_keywords(Scope.SELECTION | Scope.COLUMN_TYPE).values(), options.blocks or ())
    if not options.to_keywords(Scope.WEIGHTS) and not any(column.name in names for names in mentions):
        weights = _parse_weights(column, allows_fractions=True)
        others = [other for other in raw_table.columns if other is not column]
        are_counts = options.frequency_weights or not ((weights % 1).any() or _are_sampling_weights(weights, others))
        options = replace(options, **{"weights" if are_counts else "sampling_weights": column.name})
    is_applied = column.name in options.to_keywords(Scope.WEIGHTS).values()
    raw_table.notes.append(f"{'applied' if is_applied else 'did not apply'} the file's weights {column.name!r}")
    return options


def read_weights(columns: list[Column], options: Options) -> np.ndarray:
    """Return the weight of each row of `columns`: an integer, unless `options` name sampling weights."""
    if options.weights is None:
        options.reject_options(["frequency_weights"], f"a table without {format_option('weights')}")
    for column in columns:
        if column.name == options.sampling_weights:
            return _parse_weights(column, allows_fractions=True)
        if column.name == options.weights:
            weights = parse_frequency_weights(column)
            is_confirmed = options.frequency_weights or options.blocks is not None
            if not is_confirmed and _are_sampling_weights(weights, [other for other in columns if other is not column]):
                raise InputError(
                    f"the weights {column.name!r} look like a survey's sampling weights, not like counts of samples; "
                    f"give {format_option('sampling_weights', column.name)} in place of {format_option('weights')}, "
                    f"or add {format_option('frequency_weights', True)} if each row stands for that many observations"
                )
            return weights
    return np.ones(len(columns[0]), np.int64)


def parse_frequency_weights(column: Column) -> np.ndarray:
    """Return `column` as the number of samples that each row represents."""
    numbers = _parse_weights(column, allows_fractions=False)
    check_limit(np.minimum(numbers, MAX_SAMPLES + 1).sum(), MAX_SAMPLES, "samples")
    return numbers.astype(np.int64)


def _parse_weights(column: Column, allows_fractions: bool) -> np.ndarray:
    numbers = column.get_finite_numbers()
    numbers = np.fmax(numbers, 0) if column.is_declared_weight else numbers  # SPSS ignores such rows too
    is_invalid = ~(numbers >= 0) | ((numbers != np.floor(numbers)) & (not allows_fractions))
    if is_invalid.any():
        row = int(np.argmax(is_invalid))
        keyword, expected = ("sampling_weights", "numbers") if allows_fractions else ("weights", "integers")
        hint = f"; give {format_option('sampling_weights', column.name)} for survey weights" * bool(numbers[row] > 0)
        raise InputError(
            f"{format_option(keyword)} must be {expected} >= 0, "
            f"but row {row + 1:,} of column {column.name!r} is {column.get_label(row)!r}{hint}"
        )
    return numbers


def _are_sampling_weights(weights: np.ndarray, columns: list[Column]) -> bool:
    """Whether `weights` are large although the rows are not the cells of a contingency table of `columns`.

    Such a table lists each cell once, and if most cells are empty then many of the others have the count 1.
    """
    weights = weights[weights > 0]
    if len(weights) < _MIN_SURVEY_ROWS or np.median(weights) < _MIN_SURVEY_MEDIAN:
        return False
    if np.mean(weights == 1) > _MAX_SURVEY_UNIT_FRACTION:
        return False
    arities = (column.distinct_count + bool(column.missing_mask.any()) for column in columns)
    cell_count = math.prod(arity for arity in arities if arity < len(columns[0]))  # row numbers are not a variable
    return not len(weights) <= cell_count <= _MAX_CELLS_PER_ROW * len(weights)


def scale_sampling_weights(weights: np.ndarray) -> tuple[np.ndarray, int]:
    """Return integers proportional to `weights`, and the divisor that makes their sum Kish's effective sample size."""
    weights = weights / weights.max()
    sample_count = round(weights.sum() ** 2 / (weights @ weights))
    draw_count = min(_MAX_DRAW_COUNT, MAX_SAMPLES // sample_count)
    remainders, floors = np.modf(weights * (sample_count * draw_count / weights.sum()))
    floors[np.argsort(-remainders, kind="stable")[: sample_count * draw_count - int(floors.sum())]] += 1
    divisor = int(np.gcd.reduce(floors.astype(np.int64), initial=draw_count))  # equal weights are then no weights
    return floors.astype(np.int64) // divisor, draw_count // divisor
