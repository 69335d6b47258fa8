"""The answers to queries."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from cmsl.errors import InputError
from cmsl.runtime.text import escape_controls, format_table
from cmsl.structures.dataset import Variable
from cmsl.structures.solution import Names

_MAX_LISTED_CHOICES = 12


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """`probabilities` has an axis for each target, indexed like its `levels`."""

    targets: Names
    given: dict[str, str | float]
    levels: tuple[Names, ...]
    probabilities: np.ndarray
    log_evidence: float
    """ln P(given)."""

    def __repr__(self) -> str:
        cells = zip(product(*self.levels), self.probabilities.flat, strict=True)
        return _format_answer(
            self, format_table((f"{probability:.6g}", ", ".join(levels)) for levels, probability in cells)
        )

    def __getitem__(self, levels: Any) -> float:
        """Return the probability of a level, or of a tuple with a level for each target."""
        labels = levels if isinstance(levels, tuple) else (levels,)
        if len(labels) > len(self.targets):
            raise InputError(f"give one level for each of the targets {list(self.targets)}, not {list(labels)}")
        cell = tuple(map(get_level_index, self.targets, self.levels, labels, strict=False))
        return float(self.probabilities[cell].sum())

    def to_dict(self) -> dict[str, Any]:
        def nest_table(table: np.ndarray) -> dict[str, Any]:
            parts = table.tolist() if table.ndim == 1 else map(nest_table, table)
            return dict(zip(self.levels[-table.ndim], parts, strict=True))

        return _to_dict(self, probabilities=nest_table(self.probabilities))


@dataclass(frozen=True, eq=False, repr=False)
class NumericAnswer:
    """The mean and covariance of continuous targets, in their order."""

    targets: Names
    given: dict[str, str | float]
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float
    """The logarithm of the density of `given`."""
    components: int = 1
    """Above 1, the distribution is a mixture of this many normal ones, over the unobserved levels."""
    quantiles: dict[float, np.ndarray] = field(default_factory=dict)
    """For a distribution that is not made of normal ones, each target's quantile at some probabilities."""

    def __repr__(self) -> str:
        shape = "normal" if self.components == 1 else f"mixture of {self.components:,} normals"
        moments = zip(self.targets, self.mean, self.sd, strict=True)
        lines = [f"{name}: {shape}, mean {mean:.8g}, sd {sd:.8g}" for name, mean, sd in moments]
        if self.quantiles:
            header = ["", "mean", "sd", *(f"{100 * probability:g}%" for probability in self.quantiles)]
            entries = zip(self.targets, self.mean, self.sd, *self.quantiles.values(), strict=True)
            table = ([name, f"{mean:#.7g}", f"{sd:#.7g}", *(f"{x:.7g}" for x in xs)] for name, mean, sd, *xs in entries)
            lines = format_table([header, *table], range(1, len(header)))
        if len(self.targets) > 1:
            rows = ([f"{entry:.6g}" for entry in row] for row in self.covariance)
            lines += ["covariance:", *format_table(rows, range(len(self.targets)), indent=2)]
        return _format_answer(self, lines)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    def to_dict(self) -> dict[str, Any]:
        moments = {name: getattr(self, name).tolist() for name in ("mean", "sd", "covariance")}
        if self.quantiles:
            moments["quantiles"] = {str(probability): values.tolist() for probability, values in self.quantiles.items()}
        return _to_dict(self, **moments, components=self.components)


@dataclass(frozen=True, eq=False, repr=False)
class Joint:
    """The distribution of the `categorical` targets, and the `continuous` ones in each possible cell."""

    targets: Names
    given: dict[str, str | float]
    categorical: Distribution
    continuous: dict[Names, NumericAnswer]
    log_evidence: float

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, [self.categorical, *self.continuous.values()]))

    def to_dict(self) -> dict[str, Any]:
        normals = [normal.to_dict() for normal in self.continuous.values()]
        return self.categorical.to_dict() | {"targets": list(self.targets), "continuous": normals}


Answer = Distribution | NumericAnswer | Joint


def _to_dict(answer: Answer, **fields: Any) -> dict[str, Any]:
    return {"targets": list(answer.targets), "given": answer.given, **fields, "log_evidence": answer.log_evidence}


def _format_answer(answer: Answer, lines: list[str]) -> str:
    given = ", ".join(f"{name} = {value}" for name, value in answer.given.items())
    heading = f"P({', '.join(answer.targets)}{' | ' + given if given else ''})"
    return "\n".join(map(escape_controls, [heading, *(f"  {line}" for line in lines)]))


def decode_evidence(variables: Sequence[Variable], evidence: dict[str, float]) -> dict[str, str | float]:
    """Return `evidence` with labels in place of level indices."""
    levels = {variable.name: variable.levels for variable in variables}
    return {name: labels[int(x)] if (labels := levels[name]) else x for name, x in evidence.items()}


def get_level_index(name: str, levels: Names, value: Any) -> int:
    """Return the index of `value` in `levels`, the levels of the variable `name`."""
    label = str(value)
    if label not in levels:
        raise InputError(f"{name!r} has no level {label!r}; {format_choices(label, levels)}")
    return levels.index(label)


def format_choices(name: str, known_names: Sequence[str]) -> str:
    """Return a hint that lists `known_names`, or those closest to `name`, to end an error message."""
    if len(known_names) > _MAX_LISTED_CHOICES and (matches := difflib.get_close_matches(name, known_names, 3)):
        return f"did you mean {' or '.join(map(repr, matches))}?"
    suffix = f" and {len(known_names) - _MAX_LISTED_CHOICES:,} more" if len(known_names) > _MAX_LISTED_CHOICES else ""
    return f"it has {', '.join(map(repr, known_names[:_MAX_LISTED_CHOICES]))}{suffix}"
