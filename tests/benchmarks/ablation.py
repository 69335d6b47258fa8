"""The effect of disabling each part of backend bnb, as a Markdown table.

    python -m tests.benchmarks.ablation [FILE ...]

A cell gives the seconds in the backend, without scoring and presolve, and its node count.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cmsl
from cmsl.data.examples import example
from cmsl.runtime.jit.clock import read_work_clock
from cmsl_backends.bnb import BACKEND

EXAMPLES = ("voting", "zoo")
TOTAL_TIME_LIMIT = 230


def disable_options(*names):
    """The decomposition is disabled too, since it would take over from a slower search."""
    return {"backend_options": dict.fromkeys(["decomposition", *names], False)}


ROWS = {
    "Everything on, one thread": {},
    "No decomposition": disable_options(),
    "No decomposition, two threads": {"threads": 2} | disable_options(),
    "No presolve": {"presolve": "none"},
    "Presolve `lp`": {"presolve": "lp"},
    "No Bayesian-network bound": disable_options("bayes_bound"),
    "No tight bound": disable_options("tight_bound"),
    "No skip rules": disable_options("skip_rules"),
    "No ordered depths": disable_options("ordered_depths"),
    "No preferred order": disable_options("preferred_order"),
    "No superset pruning": disable_options("superset_pruning"),
    "No direct last vertex": disable_options("last_vertex"),
    "No memory": disable_options("memory"),
    "No relabelling": disable_options("relabel"),
    "No presolve, no deepening": {"presolve": "none"} | disable_options("deepening"),
    "Only the thesis's rules": disable_options("memory", "relabel", "deepening"),
}


def measure_solve(path, time_limit, settings):
    """Return one cell of the table, and the score if it was proven."""
    times = []

    def solve_and_time(search):
        start = read_work_clock() - search.progress.scoring_time
        try:
            BACKEND.solve(search)
        finally:
            times.append(read_work_clock() - search.progress.scoring_time - start)

    backend = replace(BACKEND, solve=solve_and_time)
    result = cmsl.solve(path, backend=backend, time_limit=time_limit, **{"threads": 1} | settings)
    if not times:
        cell = "proven by the presolve" if result.status == "optimal" else "stopped in the presolve"
    else:
        prefix = "" if result.status == "optimal" else "> "
        cell = f"{prefix}{sum(times):.3f} s, {prefix}{result.counters.get('nodes', 0):,}"
    return cell, result.score if result.status == "optimal" else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help=f"default: {', '.join(EXAMPLES)}")
    paths = parser.parse_args().files or [example(name) for name in EXAMPLES]
    for presolve in ("none", "lp"):  # compiles the kernels before any time limit applies
        cmsl.solve(example("voting"), backend="bnb", presolve=presolve, max_clique_size=3)

    print("| Seconds, nodes |", " | ".join(path.stem for path in paths), "|")
    print("|---|" + "--:|" * len(paths))
    deadline, remaining_run_count, optima = read_work_clock() + TOTAL_TIME_LIMIT, len(ROWS) * len(paths), {}
    for title, settings in ROWS.items():
        cells = []
        for path in paths:
            # Most runs end early, so each may take three times an equal part of the remaining time.
            cell, score = measure_solve(
                path, max(0.0, deadline - read_work_clock()) * 3 / (remaining_run_count + 2), settings
            )
            remaining_run_count -= 1
            if score is not None and abs(optima.setdefault(path, score) - score) > 1e-4:
                raise SystemExit(f"{path}: {title!r} proved {score}, an earlier run {optima[path]}")
            cells.append(cell)
        print("|", title, "|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
