"""Convert fitted models to the formats of other inference libraries."""

import sys
from importlib import metadata
from typing import Any

import numpy as np

from cmsl.errors import Unsupported
from cmsl.model.conditional_gaussian.parameters import Parameters
from cmsl.runtime.extras import import_extra


def format_uai(parameters: Parameters) -> str:
    """Return a UAI MARKOV file with normalised factors. The format has indices instead of names."""
    if not parameters.arities.all():
        raise Unsupported("UAI files hold only discrete models, and this one has continuous variables")
    factors = parameters.factors
    lines: list[list[Any]] = [["MARKOV"], [len(parameters.variables)], parameters.arities.tolist()]
    lines += [[len(factors)], *([len(factor.members), *sorted(factor.members)] for factor in factors)]
    for factor in factors:
        # The last variable varies fastest. pgmpy cannot parse scientific notation.
        table = factor.table.transpose(np.argsort(factor.members))
        lines += [[], [table.size], [np.format_float_positional(cell, trim="0") for cell in table.flat]]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def convert_to_pgmpy(parameters: Parameters) -> Any:
    """Return the distribution of `parameters` as a Bayesian network, directed along a perfect ordering.

    pgmpy normalises query results only for directed networks.
    """
    if parameters.arities.any() and not parameters.arities.all():
        raise Unsupported("pgmpy's exact models are all discrete or all continuous, and this one is mixed")
    _check_pgmpy_support()
    models, names = import_extra("pgmpy.models", "interop"), parameters.graph.variables
    network = models.DiscreteBayesianNetwork() if parameters.factors else models.LinearGaussianBayesianNetwork()
    network.add_nodes_from(names)
    for factor in parameters.factors:
        tabular_cpd, table = import_extra("pgmpy.factors.discrete", "interop").TabularCPD, factor.table
        for size in range(table.ndim, len(factor.separator), -1):
            levels = {names[v]: list(parameters.variables[v].levels or ()) for v in factor.members[:size]}
            *evidence, name = levels
            rows = table.reshape(-1, table.shape[-1])
            rows = rows + (rows.sum(axis=1, keepdims=True) == 0)  # uniform given evidence of probability 0
            network.add_edges_from([(parent, name) for parent in evidence])
            columns = rows.T / rows.sum(axis=1)
            network.add_cpds(tabular_cpd(name, len(columns), columns, evidence, table.shape[:-1], levels))
            table = table.sum(axis=-1)
    for group in parameters.groups:
        linear_cpd = import_extra("pgmpy.factors.continuous", "interop").LinearGaussianCPD
        for v, mean, (parents, slopes, sd, _, _) in zip(group.members, group.mean, group.regressions, strict=True):
            evidence = [names[group.members[u]] for u in parents]
            network.add_edges_from([(parent, names[v]) for parent in evidence])
            network.add_cpds(linear_cpd(names[v], [mean - slopes @ group.mean[parents], *slopes], sd, evidence))
    return network


def _check_pgmpy_support() -> None:
    """Raise `Unsupported` on Python 3.15, where `interop` omits pgmpy and `pip install pgmpy` installs 1.0."""
    versions = [distribution.version for distribution in metadata.distributions(name="pgmpy")]
    if sys.version_info >= (3, 15) and all(version.startswith(("0.", "1.0.")) for version in versions):
        raise Unsupported(
            "to_pgmpy() needs pgmpy 1.1 or newer, and pgmpy 1.1 does not support Python 3.15 or newer; use Python 3.14"
        )


def convert_to_pyagrum(parameters: Parameters) -> Any:
    """Return the distribution of `parameters` as a `pyagrum.MarkovRandomField`."""
    if not parameters.arities.all():
        raise Unsupported("pyAgrum's Markov random fields are discrete, and this model is not")
    pyagrum = import_extra("pyagrum", "interop")
    field = pyagrum.MarkovRandomField()
    nodes = [
        field.add(pyagrum.LabelizedVariable(variable.name, variable.name, list(variable.levels or ())))
        for variable in parameters.variables
    ]
    for factor in parameters.factors:
        potential = field.addFactor([nodes[v] for v in factor.members])
        axis_order = [factor.members.index(v) for v in parameters.get_indices(reversed(potential.names))]
        potential.fillWith(factor.table.transpose(axis_order).ravel().tolist())
    return field
