"""Pooling of small cells, so that a model's cell means do not disclose one sample's values."""

from dataclasses import replace

import numpy as np

from cmsl.model.conditional_gaussian.parameters import compute_table_shapes
from cmsl.structures.dataset import Dataset
from cmsl.structures.graphs import build_neighbour_sets
from cmsl.structures.margin import MIN_CELL_SIZE, merge_small_groups
from cmsl.structures.solution import Solution


def pool_small_cells(dataset: Dataset, observed: Dataset, graph: Solution) -> Dataset:
    """Shift the continuous values in cells with few `observed` samples to the mean of the cells with similar means.

    A variable's cells are those of all its categorical neighbours. Every cell that a model stores for it is a union of
    these, so no difference of stored means can isolate a small one. `dataset` itself is returned if none is small.
    """
    compute_table_shapes(graph, dataset.variables)  # raises an error if the cells are too many to index
    edges = [tuple(map(dataset.names.index, edge)) for edge in graph.edges] if dataset.categorical else []
    neighbours, columns = build_neighbour_sets(len(dataset.variables), edges), list(dataset.columns)  # type: ignore[arg-type]
    for v in dataset.continuous:
        if not (members := sorted(neighbours[v].difference(dataset.continuous))):
            continue
        shape, complete = [dataset.arities[u] for u in members], observed.select([v, *members])
        complete = complete.take(~complete.incomplete_mask)
        cells = np.ravel_multi_index([dataset.columns[u] for u in members], shape)
        counts = np.bincount(cells, dataset.weights)
        sizes = np.bincount(np.ravel_multi_index(complete.columns[1:], shape), complete.row_sizes, len(counts))
        if sizes[occupied := np.flatnonzero(counts)].min() >= MIN_CELL_SIZE:
            continue
        means = np.bincount(cells, dataset.weights * columns[v]) / counts.clip(1)
        order, shifts = occupied[np.argsort(means[occupied], kind="stable")], np.zeros(len(counts))
        for pool in np.split(order, merge_small_groups(sizes[order], MIN_CELL_SIZE)[1:]):
            large = pool[sizes[pool] >= MIN_CELL_SIZE]  # at most one, which keeps its own mean
            target = means[large[0]] if len(large) else np.average(means[pool], weights=counts[pool])
            shifts[pool] = target - means[pool]
        columns[v] = columns[v] + shifts[cells]
    is_unchanged = all(new is old for new, old in zip(columns, dataset.columns, strict=True))
    return dataset if is_unchanged else replace(dataset, columns=tuple(columns))
