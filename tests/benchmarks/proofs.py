"""The outcome, time and memory of a solve, a posterior and a certificate on given tables."""

import json
import shlex
from pathlib import Path

from tests.benchmarks.measure import CMSL, format_time, print_heading, print_row, run_process


def benchmark_proofs(cases):
    """Each case is a table and the options of `cmsl solve`, in one string."""
    print_heading("Proofs", "Table", "Variables", "Options", "Score", "Outcome", "Time", "Memory")
    for case in cases:
        path, *options = shlex.split(case)
        solve = run_process(*CMSL, "solve", path, *options, "--json")
        result = json.loads(solve.output)
        outcome = result["status"]
        if outcome != "optimal":
            outcome = "no bound" if result["gap"] is None else f"gap {result['gap']:,.1f}"
            outcome += f", proven to cliques of {result['proven_clique_size']}"
        table = Path(path).stem.removeprefix("example:"), len(result["variables"]), " ".join(options)
        print_row(
            *table,
            f"{result['score']:.6f}",
            outcome,
            format_time(solve.elapsed_time),
            f"{solve.peak_megabytes:,.0f} MB",
        )


def benchmark_posteriors(cases):
    print_heading("Posteriors", "Table", "Variables", "Options", "Outcome", "Time", "Memory")
    for case in cases:
        path, *options = shlex.split(case)
        process = run_process(*CMSL, "posterior", path, *options, "--json")
        posterior = json.loads(process.output)
        outcome, counters = "exact", posterior["counters"]
        if posterior["method"] == "mcmc":
            error = max(entry["error"] for entry in posterior["edge_probabilities"])
            outcome = f"error {error:.4f}" if posterior["chains_agree"] else "the chains disagree"
            outcome += f", {counters['steps'] / counters['sampling_seconds'] / 1e6:.1f} million steps a second"
        table = Path(path).stem.removeprefix("example:"), len(posterior["variables"]), " ".join(options)
        print_row(*table, outcome, format_time(process.elapsed_time), f"{process.peak_megabytes:,.0f} MB")


def benchmark_certificates(directory, cases):
    print_heading("Certificates", "Table", "Options", "Plain solve", "With a certificate", "Its size", "Check")
    proof, result = directory / "proof", directory / "result.json"
    for case in cases:
        path, *options = shlex.split(case)
        plain = run_process(*CMSL, "solve", path, *options)
        certified = run_process(*CMSL, "solve", path, *options, "--certificate", proof, "-o", result)
        check = run_process(*CMSL, "verify", path, result, "--certificate", proof)
        cells = (
            format_time(plain.elapsed_time),
            format_time(certified.elapsed_time),
            f"{proof.stat().st_size / 1e6:.2f} MB",
        )
        print_row(Path(path).stem.removeprefix("example:"), " ".join(options), *cells, format_time(check.elapsed_time))
