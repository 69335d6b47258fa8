"""The checker's float64 error bounds, against scores computed with 60 decimal digits."""

import math
from collections import defaultdict
from dataclasses import replace
from decimal import Decimal, localcontext
from functools import cache
from itertools import combinations
from statistics import NormalDist

import numpy as np
import pytest

import cmsl
from cmsl.checker.problem import CATEGORICAL_SCORES, CheckerProblem
from cmsl.scores.stored import StoredScore
from cmsl.structures.dataset import Dataset, Variable
from cmsl.verifier import get_tolerance
from tests.analysis.test_certificates import is_accepted
from tests.support import make_names

PI = Decimal("3.14159265358979323846264338327950288419716939937510")
COLUMN_KINDS = dict.fromkeys(CATEGORICAL_SCORES, "ddd")
COLUMN_KINDS |= {"bge": "ccc", "gaussian-bic": "ccc", "cg-bge": "dcc", "cg-bic": "dcc", "rank-bic": "dcc"}


def compute_log_gamma(x):
    """Return ln Γ(x) by Stirling's series at x + 200, whose error is below 1e-19."""
    shifted = x + 200
    series = 1 / (12 * shifted) - 1 / (360 * shifted**3) + 1 / (1260 * shifted**5)
    stirling = (shifted - Decimal("0.5")) * shifted.ln() - shifted + (2 * PI).ln() / 2 + series
    return stirling - math.prod(x + offset for offset in range(200)).ln()


def compute_log_det(matrix):
    total = 0
    while len(matrix):
        total += matrix[0, 0].ln()
        matrix = matrix[1:, 1:] - np.outer(matrix[0, 1:], matrix[0, 1:]) / matrix[0, 0]
    return total


@cache
def compute_density_at_quantile(probability):
    """Solve Φ(x) = `probability` by Newton's method on its Taylor series, and return φ(x)."""
    if probability in (0, 1):
        return 0
    x = Decimal(NormalDist().inv_cdf(float(probability)))
    for _ in range(3):
        density, term, series, divisor = (-x * x / 2).exp() / (2 * PI).sqrt(), x, 0, 1
        while series + term != series:
            series, term, divisor = series + term, term * x * x / (divisor + 2), divisor + 2
        x -= series + (Decimal("0.5") - probability) / density
    return density


def compute_exact_rank_score(dataset, members):
    weights = np.array([Decimal(weight) for weight in dataset.weights.tolist()])
    total, blocks = weights.sum(), []
    varying = [v for v, column in enumerate(dataset.columns) if np.ptp(column)]
    for v in set(members).intersection(varying):
        indices = np.unique(dataset.columns[v], return_inverse=True)[1]
        cumulative = np.array([0, *map(Decimal, np.bincount(indices, dataset.weights).cumsum())]) / total
        block = -(np.diff(list(map(compute_density_at_quantile, cumulative))) / np.diff(cumulative))[indices]
        blocks.append(block / (block**2 @ weights / total).sqrt())
    if not blocks:
        return 0
    covariance = ((np.array(blocks) * weights) @ np.array(blocks).T + np.eye(len(blocks), dtype=object)) / (total + 1)
    excesses = (max(0, (first * second) ** 2 @ weights / total - 1) for first, second in combinations(blocks, 2))
    return -total / 2 * compute_log_det(covariance) - sum(
        (len(varying) * total).ln() / 2 + excess for excess in excesses
    )


def compute_exact_score(score, members):
    """Evaluate the formulas of docs/scores.md, for the default hyperparameters."""
    if score.name == "rank-bic":
        return compute_exact_rank_score(score.data, members)
    dataset, is_bayesian = score.data, score.name in ("bdeu", "bge", "cg-bge")
    discrete, continuous = ([v for v in members if v in part] for part in (dataset.categorical, dataset.continuous))
    weights = np.array([Decimal(weight) for weight in dataset.weights.tolist()])
    sample_count, cell_count, size = weights.sum(), 2 ** len(discrete), len(continuous)
    prior, rows_by_cell = Decimal(1) / cell_count, defaultdict(list)
    for row in range(len(weights)):
        rows_by_cell[tuple(dataset.columns[v][row] for v in discrete)].append(row)
    counts = [weights[rows].sum() for rows in rows_by_cell.values()]
    penalty = {"loglik": 0, "aic": 1}.get(score.name, sample_count.ln() / 2)
    if is_bayesian:
        total = sum(compute_log_gamma(count + prior) - compute_log_gamma(prior) for count in counts)
        total -= compute_log_gamma(sample_count + 1)
    else:
        total = sum(count * (count / sample_count).ln() for count in counts) - penalty * (cell_count - 1)
    if not size:
        return total
    values = np.array([[Decimal(value) for value in dataset.columns[v].tolist()] for v in continuous])
    values -= (values @ weights / sample_count)[:, None]
    variances = values**2 @ weights / sample_count
    scatter = (values * weights) @ values.T + np.diag(variances / 2) * is_bayesian
    for rows, count in zip(rows_by_cell.values(), counts, strict=True):
        sums = values[:, rows] @ weights[rows]
        scatter -= np.outer(sums, sums) / (count + prior * is_bayesian)
    log_det = compute_log_det(scatter)
    if not is_bayesian:
        total -= sample_count / 2 * (size * ((2 * PI / sample_count).ln() + 1) + log_det)
        return total - penalty * (size * cell_count + size * (size + 1) // 2)
    for half in (Decimal(3 + index) / 2 for index in range(size)):
        total += compute_log_gamma(sample_count / 2 + half) - compute_log_gamma(half)
    total -= size * (sample_count * PI.ln() + sum((1 + count / prior).ln() for count in counts)) / 2
    return total + ((2 + size) * math.prod(variances / 2).ln() - (sample_count + 2 + size) * log_det) / 2


def build_instance(score, seed, first_weight, row_count=5, noise=1.0):
    rng, kinds = np.random.default_rng(seed), COLUMN_KINDS[score]
    signal = rng.normal(size=row_count)
    columns = [
        rng.integers(2, size=row_count) if kind == "d" else 100 + signal + noise * rng.normal(size=row_count)
        for kind in kinds
    ]
    variables = [Variable(f"x{v}", ("0", "1") if kind == "d" else None) for v, kind in enumerate(kinds)]
    weights = np.array([first_weight] + [1] * (row_count - 1))
    return cmsl.load(Dataset(tuple(variables), tuple(columns), weights), score=score)


@pytest.mark.parametrize("score", COLUMN_KINDS)
@pytest.mark.parametrize(
    ("first_weight", "row_count", "noise"), [(2 * 10**9, 5, 1), (1, 2000, 1e-5), (10**6, 40, 1e-3), (1, 8, 1)]
)
def test_score_error_covers_the_exact_score(score, first_weight, row_count, noise):
    instance = build_instance(score, 0, first_weight, row_count, noise)
    for members in (members for size in (1, 2, 3) for members in combinations(range(3), size)):
        problem = CheckerProblem(instance, list(instance.names), 0.0, 1.0)
        computed = problem.score_sets(np.array([members]))[0, 0]
        with localcontext(prec=60):
            assert abs(Decimal(computed) - compute_exact_score(instance.score, members)) <= problem.score_error


@pytest.mark.parametrize("score", CATEGORICAL_SCORES)
@pytest.mark.parametrize("seed", [1, 4, 5])
def test_cancelling_counts_prove_no_bound_below_the_exact_score(tmp_path, score, seed):
    instance, path = build_instance(score, seed, 2 * 10**9 + seed), tmp_path / "proof"
    result = cmsl.solve(instance, certificate=path)
    assert result.status == "feasible" and "float64 rounding" in result.notes[-1]
    result.check_certificate(path)
    with localcontext(prec=60):
        exact_score = sum(
            sign * compute_exact_score(instance.score, [instance.names.index(name) for name in group])
            for groups, sign in ((result.cliques, 1), (result.solution.separators, -1))
            for group in groups
        )
    assert not is_accepted(instance, path, float(exact_score) - 1.01 * get_tolerance(result.score))
    with pytest.raises(cmsl.VerificationError, match="float64 rounding can change"):
        replace(result, status="optimal", upper_bound=result.score).check_certificate(path)


@pytest.mark.parametrize("score", COLUMN_KINDS)
def test_solver_claims_only_what_the_checker_accepts(tmp_path, score):
    statuses = []
    for first_weight, noise in ((1, 1), (10**5, 1), (10**7, 1), (10**8, 1), (1, 1e-5)):
        result = cmsl.solve(build_instance(score, 2, first_weight, 200, noise), certificate=tmp_path / "proof")
        result.check_certificate(tmp_path / "proof")
        statuses.append(result.status)
    assert statuses[:2] == ["optimal", "optimal"]


def test_cancelling_stored_scores_prove_no_false_bound(tmp_path):
    """The sum of the first two singles rounds up by 1, which hides the gain of their edge."""
    large = 2.0**53
    scores = StoredScore(3, 2, [0, large, 3, large + 4, -large, 0, -large + 2])
    instance, path = cmsl.Instance(make_names(3), scores), tmp_path / "proof"
    cmsl.solve(instance, certificate=path)
    assert cmsl.verify(instance, [("x0", "x1")]) == 4
    assert not is_accepted(instance, path, 3.9)
