"""The problem: variables, a score, and constraints on the graph."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cmsl.errors import InputError, format_option
from cmsl.scores.base import SetScore, get_max_score_magnitude
from cmsl.scores.incomplete import IncompleteScore
from cmsl.scores.registry import build_score, get_score_keywords
from cmsl.structures.dataset import Dataset, NamedEdge


@dataclass(frozen=True, eq=False)
class Instance:
    """Find the chordal graph on `names` with the highest score, minus `edge_penalty` for each edge.

    An edge that is in `edge_weights` adds its weight to the score as well. Under a score of mixed data the
    graph must be strongly decomposable.

    Variable v of `score` is `names[v]`. `options` records how `cmsl.load` built the instance, so that a
    result can be checked against the same file later, and `description` summarises the input in one line.

    >>> from cmsl.scores.stored import StoredScore
    >>> Instance(("a", "b"), StoredScore(2, 2, [0, 0, 0, 1.5]), forbidden=(("b", "a"),)).forbidden
    (('a', 'b'),)
    """

    names: tuple[str, ...]
    score: SetScore
    max_clique_size: int | None = None
    required: tuple[NamedEdge, ...] = ()
    forbidden: tuple[NamedEdge, ...] = ()
    edge_penalty: float = 0.0
    options: Mapping[str, Any] = field(default_factory=dict)
    description: str = ""
    edge_weights: Mapping[NamedEdge, float] = field(default_factory=dict)
    observed_dataset: Dataset | None = None
    """If `score` is on an imputed dataset: the original dataset, with its missing values."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))
        if not self.names or len(self.names) != self.score.n:
            raise InputError(f"names has {len(self.names)} entries, but score has {self.score.n} variables")
        name, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} variables are named {name!r}")
        if self.max_clique_size is not None and self.max_clique_size < 1:
            raise InputError(f"{format_option('max_clique_size')} must be at least 1, not {self.max_clique_size}")
        if self.score.max_size < min(self.max_clique_size or 1, self.n):
            raise InputError(
                f"{format_option('max_clique_size')} is {self.max_clique_size}, but the scores stop at "
                f"sets of {self.score.max_size} variables"
            )
        max_weight = get_max_score_magnitude(self.n)
        for keyword, values in {
            "edge_penalty": [self.edge_penalty],
            "edge_weights": self.edge_weights.values(),
        }.items():
            for value in values:
                if not abs(value) <= max_weight:
                    raise InputError(f"{format_option(keyword)} must be finite and within ±{max_weight:g}, not {value}")
        indices = {name: v for v, name in enumerate(self.names)}

        def normalize_edges(edges: Iterable[NamedEdge], kind: str) -> tuple[NamedEdge, ...]:
            pairs = sorted({_resolve_edge(edge, indices, kind) for edge in edges})
            return tuple((self.names[u], self.names[v]) for u, v in pairs)

        weights: dict[NamedEdge, float] = {}
        for edge, weight in self.edge_weights.items():
            (key,) = normalize_edges([edge], "weighted")
            weights[key] = weights.get(key, 0.0) + weight
        object.__setattr__(self, "edge_weights", weights)
        object.__setattr__(self, "options", dict(self.options))
        object.__setattr__(self, "required", normalize_edges(self.required, "required"))
        object.__setattr__(self, "forbidden", normalize_edges(self.forbidden, "forbidden"))
        for first, second in set(self.required) & set(self.forbidden):
            raise InputError(f"the edge between {first!r} and {second!r} is both required and forbidden")

    @property
    def n(self) -> int:
        return len(self.names)

    @property
    def clique_limit(self) -> int:
        """The maximum clique size that `max_clique_size` and `score.max_size` allow."""
        return min(self.max_clique_size or self.n, self.score.max_size)

    @property
    def binding_clique_limit(self) -> int | None:
        """`clique_limit` as a result reports it: None if it excludes no graph."""
        return self.clique_limit if self.clique_limit < self.n else None

    @property
    def has_edge_rewards(self) -> bool:
        """Whether some edge's weight exceeds `edge_penalty`."""
        return max([0.0, *self.edge_weights.values()]) > self.edge_penalty

    @property
    def continuous(self) -> tuple[str, ...]:
        """The names of the continuous variables."""
        return tuple(self.names[v] for v in self.score.data.continuous) if self.score.data else ()

    @property
    def incomplete_dataset(self) -> Dataset | None:
        """The dataset with missing values, if there is one, whether or not `score` is on an imputation of it."""
        return self.score.data if isinstance(self.score, IncompleteScore) else self.observed_dataset

    @property
    def needs_strong_decomposability(self) -> bool:
        """Whether a chordal graph within the clique limit can fail to be strongly decomposable."""
        return 2 <= len(self.score.discrete) < self.n and self.clique_limit > 1

    def get_edge_indices(self, edges: Iterable[NamedEdge]) -> list[tuple[int, int]]:
        """Return `edges` as pairs of variable indices."""
        indices = {name: v for v, name in enumerate(self.names)}
        return [(indices[first], indices[second]) for first, second in edges]

    def with_dataset(self, dataset: Dataset) -> Instance:
        """Return this problem on `dataset`. If this one has missing values, `dataset` is their imputation."""
        return replace(
            self, score=build_score(dataset, **get_score_keywords(self.score)), observed_dataset=self.incomplete_dataset
        )

    def select(self, variables: Iterable[int]) -> Instance:
        """Return this problem on the indices in `variables`, in that order."""
        variables = list(variables)
        names = tuple(self.names[v] for v in variables)
        selected = set(names)
        return replace(
            self,
            names=names,
            score=self.score.select(variables),
            observed_dataset=self.observed_dataset and self.observed_dataset.select(variables),
            required=tuple(edge for edge in self.required if selected.issuperset(edge)),
            forbidden=tuple(edge for edge in self.forbidden if selected.issuperset(edge)),
            edge_weights={edge: weight for edge, weight in self.edge_weights.items() if selected.issuperset(edge)},
        )


def _resolve_edge(edge: NamedEdge, indices: Mapping[str, int], kind: str) -> tuple[int, ...]:
    if isinstance(edge, str) or len(edge) != 2 or edge[0] == edge[1]:
        raise InputError(f"a {kind} edge needs two different variables, not {edge!r}")
    for name in edge:
        if name not in indices:
            raise InputError(f"a {kind} edge names {name!r}, which is not a variable")
    return tuple(sorted(indices[name] for name in edge))
