"""How earlier releases read a table, for the files that they stored. Only this module interprets `read_as`.

These rules cannot be migrated to ordinary options. Most have no option, and the others depend on the source or the
score: a score file rejects `missing_as`, and a Gaussian score rejects `similar_labels`.
"""

from collections.abc import Callable
from typing import NamedTuple

from cmsl.data.column import MISSING_LABELS, Column
from cmsl.data.options import Options
from cmsl.data.type_inference import MAX_RATING_VALUES, is_fractional


class ReadingRules(NamedTuple):
    """The behaviour that differs between releases. The defaults are the current rules."""

    missing_labels: frozenset[str] = MISSING_LABELS
    matches_equal_numbers: bool = True
    """Whether `missing=-99` also matches -99.0."""
    allows_question_mark_level: bool = True
    """Whether a quoted '?' in an ARFF file can be a level."""
    allows_hash_in_header: bool = True
    """Whether a line that starts with "# " can be the header."""
    uses_pandas_metadata: bool = True
    rejects_ambiguity: bool = True
    """Whether input that is probably misread is detected. If not, every row and label is data."""
    detects_missing_codes: bool = True
    """Whether codes for no answer and an ambiguous NA are errors, and `missing` matches value labels and columns."""
    detects_extra_rows: bool = True
    """Whether the further headers of a survey, and rows of statistics below the data, are errors."""
    max_arity_row_fraction: float = 0.01
    """A first row of the maxima of 1-based codes may be arities if at most this fraction of the rows equal it."""
    validates_quotes: bool = True
    parses_units: bool = True
    converts_times: bool = True
    """Whether durations are seconds, and periods and dates are text, however the source stores them."""
    uses_declared_weights: bool = True
    reads_worksheet_rows: bool = True
    """If not, `skip` counts the lines of the sheet as CSV text, and only the free memory limits its expansion."""
    missing_as: str = "unobserved"
    """The default of that option."""
    find_numeric_columns: Callable[[list[Column], int, Options], set[str]] | None = None
    """Replaces type inference, and keeps every column."""


def _find_numeric_columns_0_1(columns: list[Column], sample_count: int, options: Options) -> set[str]:
    """Under a Gaussian score all columns were numeric, and otherwise only the binned ones."""

    def is_binned(column: Column) -> bool:
        threshold = min(MAX_RATING_VALUES, sample_count / 2) if is_fractional(column) else MAX_RATING_VALUES
        is_untyped = column.declared is None and not options.get_column_type(column.name)
        return is_untyped and column.numbers is not None and len(column.values.unique()) > threshold

    is_gaussian = options.score_column_types == "continuous"
    return {column.name for column in columns if is_gaussian or (options.bins and is_binned(column))}


_RULES_0_2 = ReadingRules(
    detects_missing_codes=False,
    detects_extra_rows=False,
    max_arity_row_fraction=0,
    validates_quotes=False,
    parses_units=False,
    converts_times=False,
    uses_declared_weights=False,
    reads_worksheet_rows=False,
)
_RULES_BY_RELEASE = {
    None: ReadingRules(),
    "0.2": _RULES_0_2,
    "0.1": _RULES_0_2._replace(
        missing_labels=frozenset(),
        matches_equal_numbers=False,
        allows_question_mark_level=False,
        allows_hash_in_header=False,
        uses_pandas_metadata=False,
        rejects_ambiguity=False,
        missing_as="level",
        find_numeric_columns=_find_numeric_columns_0_1,
    ),
}


def get_reading_rules(options: Options) -> ReadingRules:
    """Return the rules of the release `options.read_as`, or the current rules if it is unset."""
    return _RULES_BY_RELEASE[options.read_as]
