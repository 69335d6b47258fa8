"""A chordal graph with parameters."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Unpack

import numpy as np

from cmsl.data.migrations import build_header
from cmsl.data.records import read_graph, read_record, report_invalid_record
from cmsl.errors import InputError, Unsupported, check_integer, format_option
from cmsl.model.answers import Answer, format_choices
from cmsl.model.conditional_gaussian.family import ConditionalGaussian
from cmsl.model.conditional_gaussian.parameters import Parameters
from cmsl.model.family import ModelFamily
from cmsl.model.network import GraphMixin
from cmsl.model.registry import MODEL_FAMILIES
from cmsl.model.rows import EncodedRows, encode_evidence, encode_rows
from cmsl.model.strengths import Strength, read_strengths
from cmsl.model.threads import map_columns
from cmsl.model.uncertainty import TrainingCounts
from cmsl.runtime.files import write_text
from cmsl.runtime.memory import require_memory
from cmsl.structures.dataset import MISSING_LABEL
from cmsl.structures.solution import Names, Solution

if TYPE_CHECKING:
    import pyarrow as pa

    from cmsl.data.keywords import ReadingKeywords, Rows

FORMAT = "cmsl-model"
_VALUES_PER_BLOCK = 1 << 20


class Evidence(Protocol):
    """A dictionary, or a row of a pandas DataFrame."""

    def items(self) -> Iterable[tuple[Any, Any]]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Model(GraphMixin):
    """A distribution of categorical variables, continuous ones, or both. `Result.fit` returns one.

    >>> import cmsl
    >>> cmsl.solve("example:zoo", columns=["hair", "milk", "eggs"]).fit()
    <discrete model of 3 variables and 2 edges>
    """

    distribution: ModelFamily
    score_name: str
    options: dict[str, Any]
    """The options of `cmsl.load` that read the training data."""
    strengths: tuple[Strength, ...] = ()
    training_counts: TrainingCounts | None = None
    """None in the files of releases 0.1 and 0.2."""

    def __repr__(self) -> str:
        return f"<{self.kind} model of {len(self.variables)} variables and {len(self.edges)} edges>"

    @property
    def solution(self) -> Solution:  # type: ignore[override]
        return self.distribution.graph

    @property
    def kind(self) -> str:
        """One of "discrete", "gaussian", "mixed" and "rank"."""
        return self.distribution.kind

    @property
    def levels(self) -> dict[str, Names]:
        """The levels of each categorical variable."""
        return {variable.name: variable.levels for variable in self.distribution.variables if variable.levels}

    @property
    def continuous(self) -> Names:  # type: ignore[override]
        return tuple(variable.name for variable in self.distribution.variables if variable.is_continuous)

    @property
    def precision(self) -> np.ndarray:
        """The inverse covariance of `continuous`, given the other variables. A constant has inf."""
        return self.distribution.compute_precision()

    @property
    def parameters(self) -> Parameters:
        """The conditional-Gaussian tables and regressions, for the exporters."""
        if not isinstance(self.distribution, ConditionalGaussian):
            hint = format_option("score", "bdeu" if self.levels else "bge")
            hint += f" and {format_option('bins', 3)}" * bool(self.levels and self.continuous)
            raise Unsupported(f"a model of kind {self.kind!r} cannot be exported, only its graph; fit one with {hint}")
        return self.distribution.parameters

    def _get_model(self) -> Model:
        return self

    def query(self, target: str | int | Iterable[str | int], given: Evidence | None = None) -> Answer:
        """Return the distribution of one `target`, or of several jointly, `given` the values of others.

        The answer is a `Distribution` for categorical targets, `NumericAnswer` for continuous ones, and a `Joint`
        for both. A missing value is no evidence. In a DataFrame's row, the targets and the columns that are
        not in the model are ignored.

        >>> import cmsl
        >>> model = cmsl.solve("example:zoo", columns=["hair", "milk", "eggs"]).fit()
        >>> model.query("hair", {"milk": None}).given
        {}
        >>> round(model.query("hair", {"milk": True})[model.levels["hair"][1]], 2)
        0.95
        """
        is_sequence = isinstance(target, Iterable) and not isinstance(target, str)
        targets = tuple(map(str, target)) if is_sequence else (str(target),)  # type: ignore[arg-type]
        if not targets or len(set(targets)) < len(targets):
            raise InputError(f"a query needs one or more different targets, not {list(targets)}")
        return self.distribution.evaluate_query(targets, self._encode_given(given, targets))

    def _require_variables(self, *names: str) -> None:
        for name in sorted(set(names).difference(self.variables)):
            raise InputError(f"the model has no variable {name!r}; {format_choices(name, self.variables)}")

    def _encode_given(self, given: Evidence | None, targets: Names = ()) -> dict[str, float]:
        values = {} if given is None else {str(name): value for name, value in given.items()}
        variable = dict(zip(self.variables, self.distribution.variables, strict=True))
        if not isinstance(given, Mapping) and values.keys() & variable:
            values = {name: values[name] for name in values if name in variable and name not in targets}
        self._require_variables(*targets, *values)
        encoded = {name: encode_evidence(variable[name], value, self.options) for name, value in values.items()}
        evidence = {name: value for name, value in encoded.items() if not np.isnan(value)}
        for name in evidence.keys() & targets:
            raise InputError(f"{name!r} is both a target and given; remove it from one")
        return evidence

    def predict(
        self, rows: Rows, target: str | int, *, skip_unknown: bool = False, **reading: Unpack[ReadingKeywords]
    ) -> dict[str, np.ndarray]:
        """Predict `target` in each of `rows` from its other values, and return columns for `pandas.DataFrame`.

        They are the most probable level and each level's probability, or the mean, the standard deviation
        and, under `rank-bic`, quantiles. The keywords are those of `log_likelihood`.

        >>> import cmsl
        >>> model = cmsl.solve("example:zoo", columns=["hair", "milk", "eggs"]).fit()
        >>> len(model.predict({"milk": [True, False], "eggs": [None, True]}, "hair"))
        3
        """
        self._require_variables(name := str(target))
        others = list(self.distribution.variables)
        levels = others.pop(v := self.variables.index(name)).levels
        if not others:
            raise InputError(f"the model has no other variable to predict {name!r} from")
        values = encode_rows(rows, others, self.options, skip_unknown, **reading).values
        values = np.insert(values, v, np.nan, axis=0)
        if levels is None:
            statistics = self.distribution.predict_statistics(values, v)
            return {name if key == "mean" else f"{key}({name})": column for key, column in statistics.items()}
        probabilities = self.distribution.predict_probabilities(values, v)
        columns = {f"P({name}={level})": column for level, column in zip(levels, probabilities.T, strict=True)}
        return {name: np.array(levels, object)[probabilities.argmax(axis=1)], **columns}

    def impute(
        self,
        rows: Rows,
        *,
        draws: int | None = None,
        seed: int | None = None,
        skip_unknown: bool = False,
        **reading: Unpack[ReadingKeywords],
    ) -> dict[str, np.ndarray]:
        """Return all columns of `rows`, with each missing value of a variable predicted from its row.

        With `draws`, return that many random completions, which include the uncertainty of the parameters, below the
        original rows. The first columns are then `.imp`, from 0, and `.id`, from 1. Columns keep their types. From
        text files, continuous variables are returned as numbers and other columns as text.

        >>> import cmsl
        >>> cmsl.solve({"coin": list("hhht")}).fit().impute({"coin": ["t", None]})["coin"].tolist()
        ['t', 'h']
        """
        from cmsl.model.outputs import convert_to_numpy

        encoded = self.encode_rows(rows, skip_unknown, **reading)
        return {name: convert_to_numpy(column) for name, column in self.impute_encoded(encoded, draws, seed).items()}

    def impute_encoded(
        self, encoded: EncodedRows, draws: int | None = None, seed: int | None = None, keeps_text: bool = False
    ) -> dict[str, pa.Array]:
        """Return the columns of `impute` as Arrow arrays. With `keeps_text`, numbers that were text remain text."""
        import pyarrow as pa

        from cmsl.model.outputs import fill_column, get_source_values

        check_integer("seed", seed or 0)
        masks, rng = np.isnan(encoded.values) & ~encoded.is_unknown, np.random.default_rng(seed)

        def get_fills(completed: np.ndarray) -> list[np.ndarray]:
            return self._convert_bins(
                [row[mask] for row, mask in zip(completed, masks, strict=True)], rng if draws else None
            )

        if draws is None:
            fills, columns = [get_fills(self.distribution.impute_values(encoded.values))], {}
        else:
            counts, row_count = self._check_draws(encoded, draws), masks.shape[1]
            fills = [get_fills(encoded.values)]
            fills += (get_fills(self.distribution.draw_imputation(encoded.values, counts, rng)) for _ in range(draws))
            indices, rows = np.divmod(np.arange((draws + 1) * row_count), max(1, row_count))
            columns = {".imp": pa.array(indices), ".id": pa.array(rows + 1)}
        index_of = {header: v for v, header in enumerate(encoded.headers)}

        def build_column(name: str) -> tuple[str, pa.Array]:
            if (v := index_of.get(name)) is None:
                return name, pa.concat_arrays([get_source_values(encoded.columns[name])] * len(fills))
            variable, imputed = self.distribution.variables[v], np.array([fill[v] for fill in fills])
            return name, fill_column(encoded.columns[name], variable, encoded.values[v], masks[v], imputed, keeps_text)

        return columns | dict(map_columns(build_column, list(encoded.columns), masks.shape[1]))

    def _check_draws(self, encoded: EncodedRows, draws: int) -> TrainingCounts:
        """Return `training_counts`, or raise an error if `encoded` cannot be imputed `draws` times."""
        check_integer(format_option("draws"), draws, low=1)
        for name in sorted(encoded.columns.keys() & {".imp", ".id"}):
            raise InputError(f"{format_option('draws')} adds the column {name!r}, which the table already has")
        if not self.training_counts:
            raise InputError(
                f"{format_option('draws')} needs counts that an earlier release did not save; fit the model again"
            )
        size = 32 * (draws + 1) * (2 + len(encoded.columns)) * (1 + encoded.values.shape[1])
        require_memory(size, f"imputing {draws:,} times", f"lower {format_option('draws')}")
        return self.training_counts

    def log_likelihood(
        self, rows: Rows, *, skip_unknown: bool = False, **reading: Unpack[ReadingKeywords]
    ) -> np.ndarray:
        """Return the natural logarithm of the probability or density of each of `rows`: a path, frame or array.

        A missing value is marginalised, unless the model has a level for it. So is an unknown level,
        with `skip_unknown`. `reading` takes the keywords of `cmsl.load` for a file's layout.

        >>> import cmsl
        >>> model = cmsl.solve({"coin": list("hhht")}, score="loglik").fit()
        >>> np.exp(model.log_likelihood({"coin": ["h", "t", None]})).round(2).tolist()
        [0.75, 0.25, 1.0]
        """
        return self.distribution.compute_log_likelihoods(self.encode_rows(rows, skip_unknown, **reading).values)

    def encode_rows(self, rows: Rows, skip_unknown: bool = False, **reading: Unpack[ReadingKeywords]) -> EncodedRows:
        """Return `rows` encoded for the methods of `distribution`."""
        return encode_rows(rows, self.distribution.variables, self.options, skip_unknown, **reading)

    def sample(self, count: int = 1, seed: int | None = None, given: Evidence | None = None) -> dict[str, np.ndarray]:
        """Return `count` independent rows, as a column of labels or numbers for each variable.

        `pandas.DataFrame` accepts the result. The same `seed` gives the same rows. All have the
        values that are `given`, which `query` describes.

        >>> import cmsl
        >>> cmsl.solve({"coin": list("hhht")}).fit().sample(3, seed=0)["coin"].tolist()
        ['h', 'h', 'h']
        """
        require_memory(16 * count * len(self.variables), f"a sample of {count:,} rows", "use sample_blocks")
        blocks = list(self.sample_blocks(count, seed, given))
        return {name: np.concatenate([block[v] for block in blocks]) for v, name in enumerate(self.variables)}

    def sample_blocks(
        self, count: int, seed: int | None = None, given: Evidence | None = None
    ) -> Iterator[list[np.ndarray]]:
        """Return an iterator over the columns of `sample`, in blocks of rows."""
        check_integer("count", count)
        check_integer("seed", seed or 0)
        rng, block_rows = np.random.default_rng(seed), max(1, _VALUES_PER_BLOCK // len(self.variables))
        evidence, variables = self._encode_given(given), self.distribution.variables
        draw_rows = self.distribution.build_sampler(np.array([evidence.get(name, np.nan) for name in self.variables]))
        numbers: dict[str, float] = {}
        for name, value in given.items() if given is not None else ():
            with suppress(TypeError, ValueError):  # a label, or the name of a bin
                numbers |= {str(name): float(value)} if str(name) in evidence else {}

        def decode_column(v: int, column: np.ndarray) -> np.ndarray:
            name, levels, margin = variables[v].name, variables[v].levels, variables[v].bin_margin
            if levels and not margin:
                return np.array(levels, object)[column.astype(np.intp)]
            column = np.full(len(column), numbers[name]) if margin and name in numbers else column
            has_integers = margin.has_integers if margin else v in self.distribution.integer_variables
            is_exact = name not in evidence and not (levels and MISSING_LABEL in levels)
            return column.astype(np.int64) if has_integers and is_exact else column

        sizes = (min(block_rows, count - start) for start in range(0, max(count, 1), block_rows))
        blocks = (self._convert_bins(draw_rows(size, rng), rng) for size in sizes)
        return ([decode_column(*entry) for entry in enumerate(block)] for block in blocks)

    def _convert_bins(self, columns: Iterable[np.ndarray], rng: np.random.Generator | None) -> list[np.ndarray]:
        """Replace each bin's index by a number that is drawn from the bin, or without `rng` by the bin's median."""
        return [
            variable.bin_margin.convert_bins(column, variable.bin_edges or (), rng.random(len(column)) if rng else 0.5)
            if variable.bin_margin
            else column
            for variable, column in zip(self.distribution.variables, columns, strict=True)
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `Model.load` and the command line."""
        record = build_header(FORMAT)
        record |= {name: getattr(self, name) for name in ("score_name", "options", "variables", "edges")}
        record["strengths"] = [entry.to_record() for entry in self.strengths]
        record["kind"] = self.kind
        record |= self.training_counts.to_record() if self.training_counts else {}
        write_text(path, json.dumps(record | self.distribution.to_record(), allow_nan=False) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Model:
        """Read a model that `save` or `cmsl fit` wrote."""
        return cls.from_record(read_record(path), path)

    @classmethod
    def from_record(cls, record: dict[str, Any], path: str | os.PathLike[str]) -> Model:
        """Return the model in `record`, the parsed JSON of the file `path`."""
        with report_invalid_record(path, record, FORMAT):
            graph, kind = read_graph(record), record["kind"]
            family = next((family for family in MODEL_FAMILIES.values() if kind in family.kinds), None)
            if family is None:
                raise ValueError(f"there is no kind {kind!r}")
            distribution = family.from_record(record, graph)
            counts = TrainingCounts.from_record(record) if "sample_count" in record else None
            return cls(
                distribution, record["score_name"], dict(record["options"]), read_strengths(record, graph), counts
            )
