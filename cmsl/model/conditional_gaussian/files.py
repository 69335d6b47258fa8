"""The fields of a model file that store conditional-Gaussian parameters. docs/models.md lists those of all models.

`smoothing`: the total pseudocount of each clique's table; 0 for maximum likelihood.
`mean`: one number for each continuous variable.
`cliques`: an object for each maximal clique, with these fields.
    `variables`: its names, in the model's order.
    `cells`: the occupied cells of its categorical variables, ascending, numbered from 0 with the last variable fastest.
    `counts`: the samples in those cells, which are multiples of 1/2 after EM.
    `covariance`: the covariance matrix of its continuous variables.
    `shifts`: if it has both types of variable, each occupied cell's means minus `mean`.
"""

import math
from typing import Any

import numpy as np

from cmsl.model.conditional_gaussian.parameters import CliqueStatistics, Parameters, compute_table_shapes
from cmsl.model.variables import read_covariance, read_finite_array, read_variables, serialise_levels
from cmsl.structures.solution import Names, Solution


def serialise_parameters(parameters: Parameters) -> dict[str, Any]:
    """Return the fields that `read_parameters` parses."""
    cliques = []
    for clique, statistics in zip(parameters.graph.cliques, parameters.cliques, strict=True):
        arities = parameters.arities[parameters.get_indices(clique)]
        names = _get_field_names(bool(arities.any()), not arities.all())
        cliques.append({"variables": clique} | {name: getattr(statistics, name).tolist() for name in names})
    fields: dict[str, Any] = {"cliques": cliques}
    if parameters.arities.any():
        fields |= serialise_levels(parameters.variables)
        fields["smoothing"] = parameters.smoothing
    if not parameters.arities.all():
        fields["mean"] = parameters.mean[parameters.arities == 0].tolist()
    return fields


def _get_field_names(categorical: bool, continuous: bool) -> list[str]:
    return ["cells", "counts"] * categorical + ["shifts"] * (categorical and continuous) + ["covariance"] * continuous


def read_parameters(record: dict[str, Any], graph: Solution) -> Parameters:
    """Return the parameters in `record`. Raise `KeyError` or `ValueError` if they are invalid."""
    stored = {tuple(clique["variables"]): clique for clique in record["cliques"]}
    if stored.keys() != set(graph.cliques):
        raise ValueError("its cliques do not match its edges")
    variables = read_variables(record, graph.variables)
    smoothing = 0.0 if record["kind"] == "gaussian" else float(record["smoothing"])
    if not 0 <= smoothing < math.inf:
        raise ValueError(f"the smoothing must be finite and >= 0, not {smoothing}")
    continuous, mean = [v for v, variable in enumerate(variables) if variable.is_continuous], np.zeros(len(variables))
    if continuous:
        mean[continuous] = read_finite_array(record["mean"], (len(continuous),), "the mean")
    shapes = zip(graph.cliques, compute_table_shapes(graph, variables), strict=True)
    cliques = [_read_statistics(clique, shape, stored[clique]) for clique, shape in shapes]
    return Parameters(graph, variables, smoothing, mean, cliques)


def _read_statistics(clique: Names, shape: tuple[int, ...], stored: dict[str, Any]) -> CliqueStatistics:
    k, cells, counts = len(clique) - len(shape), np.zeros(1, int), np.ones(1)
    if shape:
        cells = np.array(stored["cells"])
        counts = read_finite_array(stored["counts"], (len(cells),), f"the counts of {list(clique)}")
        is_index_list = cells.dtype.kind == "i" and cells.ndim == 1
        if not (is_index_list and counts.min() >= 0 and np.diff([-1, *cells, math.prod(shape)]).min() > 0):
            raise ValueError(f"the cells and counts of {list(clique)} do not form its table")
    shifts, covariance = np.zeros((len(cells), k)), np.zeros((0, 0))
    if shape and k:
        shifts = read_finite_array(stored["shifts"], shifts.shape, f"the shifts of {list(clique)}")
    if k:
        covariance = read_covariance(stored["covariance"], k, f"the covariance of {list(clique)}")
    return CliqueStatistics(cells, counts, shifts, covariance)
