"""The only declaration of each load option: its keyword, static type, scope, validation, flag and help.

The flag is the keyword with hyphens. Every default is None, which means unset. `cmsl --help` lists the options in
this order, and imports this module, so it must not import NumPy. docs/formats.md and docs/scores.md have the details.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Flag, auto
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Protocol, TypedDict

from cmsl.data import value_types as types

if TYPE_CHECKING:
    import numpy as np

    from cmsl.instance import Instance
    from cmsl.structures.dataset import Dataset

INPUT_FORMATS = (
    "csv",
    "dat",
    "arff",
    "xlsx",
    "parquet",
    "feather",
    "sav",
    "por",
    "dta",
    "sas7bdat",
    "xpt",
    "score",
    "jkl",
)
_INPUT_FORMAT_HELP = f"{', '.join(INPUT_FORMATS[:-1])} or {INPUT_FORMATS[-1]}. Default: detected."
_SCORE_HELP = (
    "Any table: rank-bic, the default if a column is ordered. Categorical: bdeu, the default otherwise; bic, aic, "
    "loglik. Continuous: bge, gaussian-bic. Mixed: cg-bge, cg-bic."
)


class Frame(Protocol):
    """A pandas or polars DataFrame, or any other table with the Arrow stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


type Rows = str | os.PathLike[str] | Frame | np.ndarray | Mapping[Any, Any] | Sequence[Any]
"""A path, "-" for standard input, "example:NAME", a frame, a dictionary of columns, or a sequence of rows."""
type Source = Rows | Dataset | Instance
type ColumnNames = str | int | Iterable[str | int]
type Orders = ColumnNames | Mapping[Any, Iterable[str | float] | None]
type RowNumbers = int | Iterable[int]
type Labels = str | float | Iterable[str | float]
type EdgeNames = Iterable[Iterable[str | int]]


class Scope(Flag):
    """What an option acts on. Each kind of source rejects the scopes that it would ignore."""

    FORMAT = auto()
    WORKBOOK = auto()
    ENCODING = auto()
    DELIMITER = auto()
    RAGGED_ROWS = auto()
    GRID = auto()  # the layout of delimited text or of a worksheet
    CLEANING = auto()
    MISSING_LABELS = auto()
    SELECTION = auto()  # the option lists columns
    WEIGHTS = auto()  # the option names one column, which is then not a variable
    COLUMN_TYPE = auto()  # the option lists the columns whose type is its keyword
    CODING = auto()
    SCORE = auto()
    HYPERPARAMETER = auto()
    GRAPH = auto()
    RELEASE = auto()
    NOTATION = auto()  # how the numbers of the training data were written, which is how new rows may write them
    CHOICES = auto()  # what `load` chose from the data; a result records it, so that it is never chosen again

    TEXT = ENCODING | DELIMITER | RAGGED_ROWS
    FILE = FORMAT | WORKBOOK | TEXT | GRID
    READING = FILE | CLEANING | MISSING_LABELS
    INTERPRETATION = WEIGHTS | COLUMN_TYPE | CODING
    SCORING = SCORE | HYPERPARAMETER
    ALL = READING | SELECTION | INTERPRETATION | SCORING | GRAPH | RELEASE | NOTATION | CHOICES


class OptionSpec(NamedTuple):
    """The metadata of an option, in the order in which it follows the static type in `Annotated`."""

    scope: Scope
    value_type: types.ValueType
    help: str | None
    """None for an option without a command-line flag."""
    metavar: str | None = None
    """Overrides that of `value_type`."""


class ReadingKeywords(TypedDict, total=False):
    """The options that turn a source into named columns."""

    input_format: Annotated[str | None, Scope.FORMAT, types.make_choice(*INPUT_FORMATS), _INPUT_FORMAT_HELP, "NAME"]
    sheet: Annotated[str | None, Scope.WORKBOOK, types.NAME, "The worksheet of a workbook."]
    encoding: Annotated[str | None, Scope.ENCODING, types.NAME, "Default: utf-8."]
    delimiter: Annotated[str | None, Scope.DELIMITER, types.DELIMITER, "A character, tab or space. Default: detected."]
    decimal: Annotated[str | None, Scope.GRID, types.make_choice(".", ","), "The decimal mark. Default: detected."]
    skip: Annotated[int | None, Scope.GRID, types.LINE_COUNT, "The table starts after N lines."]
    header: Annotated[bool | None, Scope.GRID, types.BOOLEAN, "Whether the first row holds the names."]
    arities: Annotated[bool | None, Scope.GRID, types.BOOLEAN, "Whether the next row holds the numbers of levels."]
    unique_names: Annotated[
        bool | None, Scope.CLEANING, types.FLAG, "Number the columns whose names are repeated or empty."
    ]
    drop_ragged: Annotated[bool | None, Scope.RAGGED_ROWS, types.FLAG, "Drop rows with too few or too many fields."]
    drop_rows: Annotated[
        RowNumbers | None,
        Scope.CLEANING,
        types.ROW_NUMBERS,
        "Drop rows by number: 1 follows the header, -1 is the last.",
    ]
    keep_rows: Annotated[
        RowNumbers | None,
        Scope.CLEANING,
        types.ROW_NUMBERS,
        "These rows are data, though they look like notes or totals.",
    ]
    missing: Annotated[
        Labels | None, Scope.MISSING_LABELS, types.NAMES, "More labels that are missing; COLUMN=LABEL for one column."
    ]
    not_missing: Annotated[
        str | Iterable[str] | None, Scope.MISSING_LABELS, types.NAMES, "Labels such as NA that are levels here."
    ]
    read_as: Annotated[str | None, Scope.RELEASE, types.make_choice("0.1", "0.2"), None]  # see `cmsl.data.legacy`
    units: Annotated[Mapping[str, str] | None, Scope.NOTATION, types.UNITS, None]
    censored: Annotated[ColumnNames | None, Scope.NOTATION, types.NAMES, None]  # the columns with limits such as <0.5


class LoadKeywords(ReadingKeywords, total=False):
    """Also the options that choose the score, constrain the graph, and turn columns into variables."""

    max_clique_size: Annotated[int | None, Scope.GRAPH, types.INTEGER, "Allow cliques of at most K variables."]
    score: Annotated[str | Callable[[frozenset[str]], float] | None, Scope.SCORE, types.SCORE, _SCORE_HELP]
    ess: Annotated[float | None, Scope.HYPERPARAMETER, types.REAL, "BDeu's equivalent sample size. Default: 1."]
    alpha_mu: Annotated[float | None, Scope.HYPERPARAMETER, types.REAL, "BGe's weight on the prior mean. Default: 1."]
    alpha_w: Annotated[
        float | None, Scope.HYPERPARAMETER, types.REAL, "BGe's degrees of freedom. Default: the variables + 2."
    ]
    require: Annotated[EdgeNames | None, Scope.GRAPH, types.EDGES, "The graph must have this edge. Repeatable."]
    forbid: Annotated[EdgeNames | None, Scope.GRAPH, types.EDGES, "The graph must lack this edge. Repeatable."]
    edge_penalty: Annotated[float | None, Scope.GRAPH, types.REAL, "Subtract P for each edge.", "P"]
    columns: Annotated[ColumnNames | None, Scope.SELECTION, types.NAMES, "Use only these columns."]
    exclude: Annotated[ColumnNames | None, Scope.SELECTION, types.NAMES, "Exclude these columns."]
    weights: Annotated[
        str | int | None, Scope.WEIGHTS, types.NAME, "The column that counts the samples in each row.", "COLUMN"
    ]
    frequency_weights: Annotated[
        bool | None, Scope.CODING, types.FLAG, "The weights count samples, though they look like sampling weights."
    ]
    sampling_weights: Annotated[
        str | int | None, Scope.WEIGHTS, types.NAME, "The column of survey weights, on any scale.", "COLUMN"
    ]
    bins: Annotated[int | None, Scope.CODING, types.BIN_COUNT, "Cut numeric columns into N equally full bins."]
    categorical: Annotated[
        ColumnNames | None, Scope.COLUMN_TYPE, types.NAMES, "These columns' labels are unordered levels; '*' for all."
    ]
    ordinal: Annotated[
        Orders | None, Scope.COLUMN_TYPE, types.ORDERS, "These columns are ordered, with the labels in this order."
    ]
    continuous: Annotated[
        ColumnNames | None, Scope.COLUMN_TYPE, types.NAMES, "These columns are continuous; '*' for all."
    ]
    similar_labels: Annotated[
        str | None, Scope.CODING, types.make_choice("merge", "keep"), "For labels such as Yes and yes, or 1 and 1.0."
    ]
    missing_as: Annotated[
        str | None,
        Scope.CODING,
        types.make_choice("unobserved", "level"),
        "What a missing value is. Default: unobserved.",
    ]
    drop_missing: Annotated[bool | None, Scope.CODING, types.FLAG, "Drop rows with a missing value."]
    blocks: Annotated[Mapping[str, str] | None, Scope.CHOICES, types.BLOCKS, None]
    orders: Annotated[Orders | None, Scope.CHOICES, types.ORDERS, None]


OPTION_SPECS = {name: OptionSpec(*hint.__metadata__) for name, hint in LoadKeywords.__annotations__.items()}


@cache
def get_keywords(scope: Scope) -> tuple[str, ...]:
    """Return the keywords of the options in `scope`, in declaration order."""
    return tuple(name for name, spec in OPTION_SPECS.items() if spec.scope in scope)
