"""An instance on some of its variables or rows, as if the table had only those."""

from dataclasses import replace

import numpy as np

from cmsl.data.weights import scale_sampling_weights
from cmsl.instance import Instance
from cmsl.scores.rank import RankBIC


def select_variables(instance: Instance, indices: list[int]) -> Instance:
    """Return `instance` on the variables `indices`, with a score that a snapshot of its data reproduces.

    `Instance.select` keeps the score of every set, which under `rank-bic` depends on the dropped columns too.
    """
    selection = instance.select(indices)
    return selection.with_dataset(selection.score.data) if isinstance(selection.score, RankBIC) else selection


def select_rows(instance: Instance, rows: np.ndarray) -> Instance:
    """Return `instance` on the indices `rows`, which may repeat. Sampling weights get their new effective size."""
    assert instance.score.data is not None
    dataset = instance.score.data.take(rows)
    if dataset.draw_count > 1 and dataset.weights.any():
        weights, draw_count = scale_sampling_weights(dataset.weights)
        dataset = replace(dataset, weights=weights, draw_count=draw_count)
    return instance.with_dataset(dataset)
