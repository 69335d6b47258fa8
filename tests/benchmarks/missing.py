"""The distance of each missing-value treatment's graph from the graph of the complete data."""

import numpy as np

import cmsl
from tests.benchmarks.measure import print_row
from tests.mixed_tables import generate_mixed_dataset

KINDS = {"categorical": "d" * 10, "continuous": "c" * 10, "mixed": "dc" * 5}
TREATMENTS = {"EM": {}, "level": {"missing_as": "level"}, "drop": {"drop_missing": True}}
SEEDS = range(20)


def mask_at_random(rng, shape):
    return rng.random(shape) < 0.2


def mask_in_blocks(rng, shape):
    """Return a mask with two blocks of three or four columns, each missing entirely in some rows."""
    mask, columns = np.zeros(shape, bool), rng.permutation(shape[0])
    for block in (columns[:3], columns[3:7]):
        mask[block] = rng.random(shape[1]) < 0.2 * shape[0] / 7
    return mask


def measure_distances(kinds, rows, pattern, seed):
    """Return the edge count of the complete data's graph, and each treatment's Hamming distance from that graph."""
    table = generate_mixed_dataset(seed, kinds, rows)
    expected_edges = set(cmsl.solve(table, score="cg-bge").edges)
    mask = pattern(np.random.default_rng(seed), (len(kinds), rows))
    columns = {
        variable.name: np.where(is_missing, None, np.take(variable.levels, values) if variable.levels else values)
        for variable, values, is_missing in zip(table.variables, table.columns, mask, strict=True)
    }
    types = {"continuous": [table.names[v] for v in table.continuous] or None}
    counts = [len(expected_edges)]
    for name, options in TREATMENTS.items():
        applies = name != "level" or table.categorical
        counts.append(
            len(expected_edges ^ set(cmsl.solve(columns, score="cg-bge", **types, **options).edges))
            if applies
            else np.nan
        )
    return counts


def main():
    print_row("Columns", "Rows", "Missing", "Edges", *TREATMENTS)
    for name, kinds in KINDS.items():
        for rows in (300, 2000):
            for pattern in (mask_at_random, mask_in_blocks):
                means = np.mean([measure_distances(kinds, rows, pattern, seed) for seed in SEEDS], axis=0)
                print_row(
                    name,
                    f"{rows:,}",
                    pattern.__name__.removeprefix("mask_").replace("_", " "),
                    *(f"{mean:.1f}".replace("nan", "") for mean in means),
                )


if __name__ == "__main__":
    main()
