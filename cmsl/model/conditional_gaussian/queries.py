"""Exact answers to queries.

Each cell of the categorical targets becomes a row of evidence. Continuous targets are normal once their
groups' boundaries are known too, so the cells of those are the components of their mixture.
"""

from itertools import product

import numpy as np

from cmsl.errors import InputError, format_option
from cmsl.model.answers import Answer, Distribution, Joint, NumericAnswer, decode_evidence
from cmsl.model.conditional_gaussian.inference import compute_log_marginals, enumerate_assignments
from cmsl.model.conditional_gaussian.parameters import Parameters
from cmsl.model.conditional_gaussian.regressions import GroupPosterior
from cmsl.structures.solution import Names


def format_impossibility() -> str:
    """Return the usual causes of a probability of 0, to end an error message."""
    return f"has an extreme value, or levels that never co-occur in the data, which {format_option('smoothing')} allows"


def check_evidence(log_evidence: float) -> None:
    """Raise `InputError` unless `log_evidence` is finite."""
    if not np.isfinite(log_evidence):
        raise InputError(f"the evidence is impossible: it changes a constant column, {format_impossibility()}")


def evaluate_query(parameters: Parameters, targets: Names, evidence: dict[str, float]) -> Answer:
    """Return the distribution of `targets` given `evidence`, which contains level indices and continuous values."""
    variable = dict(zip(parameters.graph.variables, parameters.variables, strict=True))
    given = decode_evidence(parameters.variables, evidence)
    categorical = tuple(name for name in targets if variable[name].levels)
    continuous = tuple(name for name in targets if not variable[name].levels)
    levels = tuple(variable[name].levels or () for name in categorical)
    indices = parameters.get_indices(continuous)
    groups = [group for group in parameters.groups if not set(indices).isdisjoint(group.members)]
    enumerated = dict.fromkeys([*parameters.get_indices(categorical), *(v for group in groups for v in group.boundary)])

    row = np.full((len(variable), 1), np.nan)
    row[parameters.get_indices(evidence), 0] = list(evidence.values())
    values = enumerate_assignments(parameters, row, list(enumerated))
    logs = compute_log_marginals(parameters, values).reshape(*map(len, levels), -1)
    cell_logs = np.logaddexp.reduce(logs, axis=-1)
    total = float(np.logaddexp.reduce(cell_logs, axis=None))
    check_evidence(total)
    log_evidence = total if any(not variable[name].levels for name in given) else min(0.0, total) * bool(given)
    distribution = Distribution(categorical, given, levels, np.exp(cell_logs - total), log_evidence + 0.0)
    if not continuous:
        return distribution

    within = np.zeros((len(indices), len(indices)))
    for group in groups:
        posterior = GroupPosterior(group, values[group.members], values[group.boundary].astype(np.intp))
        values[group.members] = posterior.means
        axes = [axis for axis, v in enumerate(indices) if v in group.members]
        member_indices = [group.members.index(indices[axis]) for axis in axes]
        within[np.ix_(axes, axes)] = posterior.compute_covariances(member_indices, slice(1))[0]
    logs = logs.reshape(-1, logs.shape[-1])
    means, normals = values[indices].reshape(len(indices), *logs.shape), {}
    for cell, (key, cell_log) in enumerate(zip(product(*levels), np.ravel(cell_logs), strict=True)):
        if cell_log > -np.inf:
            weights = np.exp(logs[cell] - cell_log)
            mean = means[:, cell, 0] + (means[:, cell] - means[:, cell, :1]) @ weights
            deviations = means[:, cell] - mean[:, None]
            cell_given = given | dict(zip(categorical, key, strict=True))
            covariance, component_count = within + (deviations * weights) @ deviations.T, int(np.count_nonzero(weights))
            normals[key] = NumericAnswer(
                continuous, cell_given, mean, covariance, float(cell_log) * bool(cell_given), component_count
            )
    return Joint(targets, given, distribution, normals, distribution.log_evidence) if categorical else normals[()]
