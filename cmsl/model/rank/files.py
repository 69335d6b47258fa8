"""The fields of a model file that store a rank model. docs/models.md lists those of all models.

`encodings`: for each variable, the `probabilities` and blocks (`basis`, `mean`) of its levels or intervals, and its two
    `corrections`. A numeric one has a `margin` (see `SmoothedMargin`), and the groups at which intervals start
    (`starts`).
`order`: the perfect ordering.
`covariances`: the covariance of the blocks in each clique or, if `has_all_pairs`, over all variables.
"""

from typing import Any

import numpy as np

from cmsl.model.rank.encoding import Encoding, NumericEncoding
from cmsl.model.rank.parameters import BlockLayout, Correction, RankParameters
from cmsl.model.variables import read_covariance, read_finite_array
from cmsl.structures.dataset import Variable
from cmsl.structures.margin import SmoothedMargin
from cmsl.structures.solution import Names, Solution


def _list_stored_subsets(graph: Solution, has_all_pairs: bool) -> tuple[Names, ...]:
    return (graph.variables,) if has_all_pairs else graph.cliques


def serialise_parameters(parameters: RankParameters) -> dict[str, Any]:
    """Return the fields that `read_parameters` parses."""
    layout, entries = parameters.layout, []
    for encoding, v_slice, corrections in zip(parameters.encodings, layout.slices, parameters.corrections, strict=True):
        arrays = {"probabilities": encoding.probabilities, "basis": encoding.basis, "mean": parameters.mean[v_slice]}
        entry = {key: array.tolist() for key, array in arrays.items()}
        if isinstance(encoding, NumericEncoding):
            entry |= {"margin": encoding.margin.to_record(), "starts": encoding.starts.tolist()}
        records = [c and {key: np.asarray(value).tolist() for key, value in c._asdict().items()} for c in corrections]
        entries.append(entry | {"corrections": records})
    covariances = [
        {"variables": names, "covariance": parameters.covariance[layout.get_submatrix_index(names)].tolist()}
        for names in _list_stored_subsets(layout.graph, parameters.has_all_pairs)
    ]
    fields = {"order": parameters.order, "has_all_pairs": parameters.has_all_pairs}
    return fields | {"encodings": entries, "covariances": covariances}


def read_parameters(record: dict[str, Any], graph: Solution, variables: tuple[Variable, ...]) -> RankParameters:
    """Return the parameters in `record`. Raise `KeyError`, `TypeError` or `ValueError` if they are invalid."""
    entries, order, has_all_pairs = record["encodings"], list(map(int, record["order"])), bool(record["has_all_pairs"])
    encodings = list(map(_read_encoding, variables, entries, strict=True))
    layout = BlockLayout(graph, [encoding.basis.shape[1] for encoding in encodings])
    stored = {tuple(entry["variables"]): entry["covariance"] for entry in record["covariances"]}
    if stored.keys() != set(_list_stored_subsets(graph, has_all_pairs)) or sorted(order) != list(range(len(variables))):
        raise ValueError("its covariances or its order do not match its graph")
    covariance = np.zeros((len(layout.owners),) * 2)
    for names, numbers in stored.items():
        index = layout.get_submatrix_index(names)
        covariance[index] = read_covariance(numbers, len(index[0]), f"the covariance of {list(names)}")
    for names in stored:
        np.linalg.cholesky(covariance[layout.get_submatrix_index(names)])  # a ValueError unless positive definite
    mean = read_finite_array([x for entry in entries for x in entry["mean"]], (len(covariance),), "the means")
    parameters = RankParameters(layout, order, encodings, mean, covariance, [], has_all_pairs)
    for encoding, entry, conditionings in zip(encodings, entries, parameters.conditionings, strict=True):
        corrections = (
            None
            if item is None
            else Correction(
                float(read_finite_array(item["gain"], (), "a gain")),
                read_finite_array(item["offsets"], encoding.probabilities.shape, "the offsets of a correction"),
                read_finite_array(item["slopes"], given.coefficients.shape, "the slopes of a correction"),
            )
            for item, given in zip(entry["corrections"], conditionings, strict=True)
        )
        parameters.corrections.append(list(corrections))
    return parameters


def _read_encoding(variable: Variable, entry: dict[str, Any]) -> Encoding:
    name, count = variable.name, len(variable.levels or entry["starts"])
    probabilities = read_finite_array(entry["probabilities"], (count,), f"the probabilities of {name!r}")
    basis = read_finite_array(entry["basis"], (count, len(entry["mean"])), f"the basis of {name!r}")
    if probabilities.min() < 0 or not np.isclose(probabilities.sum(), 1):
        raise ValueError(f"the probabilities of {name!r} must be >= 0 and sum to 1")
    if variable.levels:
        return Encoding(probabilities, basis)
    margin, starts = SmoothedMargin.from_record(entry["margin"]), np.array(entry["starts"], np.intp)
    if starts.ndim != 1 or starts[0] or np.diff(starts, append=len(margin.means)).min() <= 0:
        raise ValueError(f"the starts of {name!r} must be ascending indices into its margin, from 0")
    return NumericEncoding(probabilities, basis, margin, starts)
