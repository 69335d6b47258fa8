"""Test one conditional independence in a dataset, or all that a graph implies."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Unpack

import numpy as np
from scipy.special import chdtrc

from cmsl.analysis.independence.deviances import compute_deviance
from cmsl.analysis.independence.permutations import compute_permutation_p_value, is_sparse, limit_permutation_count
from cmsl.analysis.independence.ranks import RankTest
from cmsl.analysis.independence.results import GraphTest, IndependenceTest
from cmsl.data.keywords import ColumnNames, LoadKeywords, Source
from cmsl.data.load import load
from cmsl.errors import InputError, format_option
from cmsl.instance import Instance
from cmsl.model.answers import format_choices
from cmsl.runtime.progress import Progress
from cmsl.solving.result import Result
from cmsl.structures.dataset import Dataset, NamedEdge
from cmsl.structures.graphs import Edge, build_neighbour_sets

_MAX_PERMUTATIONS = 10_000_000
_MAX_PAIRS = 2_000_000


class _PValuePolicy(NamedTuple):
    """When the chi-square p-value of counts is replaced with a permutation test. The defaults are for a single test."""

    permutation_count: int = 9999
    permutes_only_sparse: bool = True
    max_p_value: float = 1.0
    """A test with a larger p-value is not finished."""

    def should_permute(self, counts: np.ndarray, chi_square_p_value: float) -> bool:
        is_enabled = self.permutation_count > 0 and chi_square_p_value <= self.max_p_value
        return is_enabled and (not self.permutes_only_sparse or is_sparse(counts))


def independence(
    source: Source,
    first: str | int,
    second: str | int,
    given: ColumnNames = (),
    *,
    permutations: int | None = None,
    seed: int = 0,
    **load_options: Unpack[LoadKeywords],
) -> IndependenceTest:
    """Test whether the variables `first` and `second` of `source` are independent given the variables `given`.

    Sparse counts get their p-value from up to 9,999 permutations. `permutations` sets that number for any contingency
    table, and 0 disables them. `load_options` are the keywords of `cmsl.load`.

    >>> independence("example:zoo", "hair", "eggs", given="milk", permutations=0).df
    2
    """
    if not 0 <= (permutations or 0) <= _MAX_PERMUTATIONS:
        raise InputError(
            f"{format_option('permutations')} must be between 0 and {_MAX_PERMUTATIONS:,}, got {permutations}"
        )
    _validate_seed(seed)
    dataset = _get_observed_dataset(load(source, **load_options))
    given_names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = [str(name) for name in (first, second, *given_names)]
    for name in sorted(set(names).difference(dataset.names)):
        raise InputError(f"the table has no variable {name!r}; {format_choices(name, dataset.names)}")
    if len(set(names)) < len(names):
        raise InputError(f"a test takes each variable once, got {names}")
    dataset = dataset.select(list(map(dataset.names.index, names)))
    if permutations and dataset.continuous:
        raise InputError(f"{format_option('permutations')} requires that all tested variables are categorical")
    if dataset.incomplete_mask.all():
        raise InputError(f"no row has values for all of {names}")
    policy = _PValuePolicy() if permutations is None else _PValuePolicy(permutations, permutes_only_sparse=False)
    test = _run_test(dataset, list(range(len(names))), RankTest(dataset), seed, policy)
    assert test is not None
    return test


def implied_independences(
    result: Result,
    data: Source | None = None,
    *,
    alpha: float = 0.05,
    progress: Callable[[Progress], None] | None = None,
) -> GraphTest:
    """Test each non-adjacent pair in the graph of `result` given a separator, at the family-wise level `alpha`.

    `data` is read with the options of `result`. By default it is the dataset that was solved.

    >>> import cmsl
    >>> implied_independences(cmsl.solve("example:zoo", columns=["hair", "milk", "eggs"])).tested
    1
    """
    return run_graph_tests(result.load_instance(data), result.edges, alpha, 0, progress)


def run_graph_tests(
    instance: Instance, edges: Iterable[NamedEdge], alpha: float, seed: int, progress: Callable[[Progress], None] | None
) -> GraphTest:
    """Test every pair that is not in `edges`, and return those that Holm's method rejects at the level `alpha`."""
    if not 0 < alpha < 1:
        raise InputError(f"{format_option('alpha')} must be between 0 and 1, got {alpha}")
    _validate_seed(seed)
    dataset, edge_indices = _get_observed_dataset(instance), instance.get_edge_indices(edges)
    if (test_count := math.comb(instance.n, 2) - len(set(map(frozenset, edge_indices)))) > _MAX_PAIRS:
        raise InputError(f"the graph implies {test_count:,} independences, and the limit is {_MAX_PAIRS:,}")
    # Holm's correction depends on the far tails, where chi-square is least accurate.
    policy = _PValuePolicy(permutation_count=299, max_p_value=alpha)
    tests, rank_test = [], RankTest(dataset)
    for index, variables in enumerate(_enumerate_separations(dataset, edge_indices)):
        if progress and index % 500 == 0:
            progress(Progress("testing", index / test_count, None, None))
        if test := _run_test(dataset, variables, rank_test, seed, policy):
            tests.append(test)
    tests.sort(key=lambda test: (test.p_value, -test.statistic))
    adjusted = np.maximum.accumulate([test.p_value * (test_count - rank) for rank, test in enumerate(tests)])
    adjusted = adjusted[adjusted <= alpha]
    return GraphTest(test_count, alpha, tuple(tests[: len(adjusted)]), tuple(adjusted.tolist()))


def _validate_seed(seed: int) -> None:
    if seed < 0:
        raise InputError(f"{format_option('seed')} must be >= 0, got {seed}")


def _get_observed_dataset(instance: Instance) -> Dataset:
    if (dataset := instance.incomplete_dataset or instance.score.data) is None:
        raise InputError("a test needs a table of observed rows, and these are only scores")
    if dataset.draw_count > 1:
        raise InputError(
            f"the tests assume equally weighted samples, so they do not take {format_option('sampling_weights')}; "
            "exclude that column to test the sample itself"
        )
    return dataset


def _enumerate_separations(dataset: Dataset, edges: list[Edge]) -> Iterator[list[int]]:
    """Yield each non-adjacent pair, followed by the neighbours of one endpoint that lie on paths to the other.

    That set is a minimal separator. The endpoint whose set has fewer cells is used.
    """
    neighbours, arities = build_neighbour_sets(len(dataset.variables), edges), [arity or 2 for arity in dataset.arities]
    separators: list[dict[int, list[int]]] = [{} for _ in neighbours]
    for u, separators_of_u in enumerate(separators):
        visited = neighbours[u] | {u}
        for start in (v for v in range(len(neighbours)) if v not in visited):
            component = [start]
            visited.add(start)
            for v in component:  # breadth-first search: the list grows during the loop
                component += neighbours[v] - visited
                visited |= neighbours[v]
            separator = sorted(w for w in neighbours[u] if not neighbours[w].isdisjoint(component))
            separators_of_u |= dict.fromkeys(component, separator)
        for v in (v for v in separators_of_u if v < u):
            candidates = separators[u][v], separators[v][u]
            yield [v, u, *min(candidates, key=lambda given: math.prod(arities[w] for w in given))]


def _run_test(
    dataset: Dataset, variables: list[int], rank_test: RankTest, seed: int, policy: _PValuePolicy
) -> IndependenceTest | None:
    """Test the first two of `variables` given the others on complete rows. Return None above `policy.max_p_value`."""
    dataset = dataset.select(variables)
    rows = np.flatnonzero(~dataset.incomplete_mask & (dataset.weights > 0))
    if dataset.continuous and (p_value := rank_test.compute_p_value(variables, rows)) > policy.max_p_value:
        return None
    dataset = dataset.take(rows) if len(rows) < len(dataset.weights) else dataset
    statistic, df, counts = deviance = compute_deviance(dataset)
    method, chi_square_p_value = "rank", float(chdtrc(df, statistic)) if df else 1.0
    if not dataset.continuous:
        method, p_value = "chi-square", chi_square_p_value
    if df and counts is not None and policy.should_permute(counts, p_value):
        count = policy.permutation_count
        count = limit_permutation_count(counts, count) if policy.permutes_only_sparse else count
        p_value = compute_permutation_p_value(deviance, count, np.random.default_rng(seed))
        method = "permutation" if p_value >= 1 / (1 + count) else "extrapolated"
    pair, given = (dataset.names[0], dataset.names[1]), tuple(dataset.names[2:])
    test = IndependenceTest(pair, given, dataset.sample_count, statistic, df, p_value, method, chi_square_p_value)
    return test if p_value <= policy.max_p_value else None
