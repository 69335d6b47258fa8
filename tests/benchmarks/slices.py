"""The heuristic search beside a proof, on random slices that nothing was tuned on."""

import numpy as np
import pandas as pd

import cmsl
from tests.benchmarks.measure import format_time, print_heading, print_row

SHAPES = [(18, None), (30, 3), (30, 4)]  # columns and clique limit


def benchmark_slices(tables, seed):
    print_heading("The search on random slices", "Table", "Columns", "Clique limit", "Shortfall", "Found after")
    rng = np.random.default_rng(seed)
    for path in tables:
        frame = pd.read_csv(path)
        for max_column_count, limit in SHAPES:
            columns = min(max_column_count, frame.shape[1])
            sample = frame.sample(frac=0.5, random_state=rng).sample(columns, axis=1, random_state=rng)
            instance = cmsl.load(sample, max_clique_size=limit)
            heuristic, proof = (
                cmsl.solve(instance, backend="local", time_limit=3),
                cmsl.solve(instance, time_limit=10),
            )
            shortfall = f"{proof.score - heuristic.score:.3f}" if proof.status == "optimal" else "no proof"
            print_row(path.stem, columns, limit or "", shortfall, format_time(heuristic.improvements[-1][0]))
