"""Fitting a model to a graph, in the family and under the prior of the instance's score."""

import math
from collections.abc import Iterable, Sequence

from cmsl.errors import InputError, format_option
from cmsl.instance import Instance
from cmsl.model.base import Model
from cmsl.model.family import ModelFamily
from cmsl.model.registry import find_model_family
from cmsl.model.uncertainty import TrainingCounts
from cmsl.structures.solution import Solution


def fit_graph(instance: Instance, edges: Iterable[Sequence[str]], smoothing: float | None = None) -> Model:
    """Return the model with `edges` for the data of `instance`."""
    family = check_fittable(instance, smoothing)
    distribution, strengths = family.fit(instance, Solution.from_edges(instance.names, edges), smoothing)
    dataset = instance.incomplete_dataset or instance.score.data
    counts = TrainingCounts.from_dataset(dataset) if dataset else None
    return Model(distribution, instance.score.name, dict(instance.options), strengths, counts)


def check_fittable(instance: Instance, smoothing: float | None) -> type[ModelFamily]:
    """Return the model family of `instance`. Raise `InputError` if it has none, or if `smoothing` is invalid."""
    if instance.score.data is None:
        raise InputError("fitting parameters requires a dataset, and the instance has only scores")
    if not (family := find_model_family(instance.score)):
        raise InputError(f"the score {instance.score.name} declares no model family, so it cannot be fitted")
    if smoothing is not None and not instance.score.data.categorical:
        raise InputError(
            f"{format_option('smoothing')} is for categorical data; "
            f"{format_option('score', 'bge')} smooths a Gaussian model"
        )
    if smoothing is not None and not 0 <= smoothing < math.inf:
        raise InputError(f"{format_option('smoothing')} must be a finite number from 0 up, not {smoothing}")
    return family
