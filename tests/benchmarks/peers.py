"""cmsl beside Junctor, GOBNILP and DMscore, which must be on PATH as `junctor`, `gobnilp` and `dmscore`."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np

import cmsl
from cmsl.data.score_files import save_scores
from cmsl.runtime.budget import Budget
from cmsl.verifier import get_tolerance
from tests.benchmarks.measure import (
    CMSL,
    format_time,
    measure_call,
    measure_process,
    print_heading,
    print_row,
    run_process,
)


def benchmark_junctor(directory, sizes):
    """Solve the first n columns of the bundled voting table, from one score file."""
    print_heading(
        "Beside Junctor",
        "Variables",
        "Junctor",
        "`dp` search",
        "Ratio",
        "`bnb` search",
        "Ratio",
        "Junctor's memory",
        "`dp` table",
        "`dp` process",
    )
    if not shutil.which("junctor"):
        return print_row("junctor is not on PATH")
    voting, path = cmsl.load(cmsl.example("voting")), directory / "voting.score"
    for n in sizes:
        save_scores(voting.select(list(range(n))), path, "junctor")
        peer, cells = run_process("junctor", path, "-s"), []
        optimum = float(re.findall(r"-?\d+\.\d+", peer.output)[-1])
        runs = {
            name: [run_process(*CMSL, "solve", path, "--json", "--backend", name) for _ in range(3)]
            for name in ("dp", "bnb")
        }
        results = {name: [json.loads(run.output) for run in runs[name]] for name in runs}
        for records in results.values():
            assert all(
                run["status"] == "optimal" and math.isclose(run["score"], optimum, abs_tol=1e-5) for run in records
            )
            search = min(run["seconds"]["search"] for run in records)
            cells += [format_time(search), f"{peer.elapsed_time / search:,.0f}"]
        table = results["dp"][0]["counters"]["table_bytes"] / 2**20
        print_row(
            n,
            format_time(peer.elapsed_time),
            *cells,
            *(f"{size:,.0f} MB" for size in (peer.peak_megabytes, table, min(runs["dp"]).peak_megabytes)),
        )
    return None


def benchmark_gobnilp(cases):
    """Each case is TABLE:CLIQUE_SIZE. GOBNILP's time is its search alone; cmsl's process includes scoring."""
    print_heading("Beside GOBNILP", "Table", "Variables", "Cliques", "GOBNILP", "cmsl search", "Ratio", "cmsl process")
    if not shutil.which("gobnilp"):
        return print_row("gobnilp is not on PATH")
    for case in cases:
        path, _, size = case.rpartition(":")
        command = *CMSL, "solve", path, "--max-clique-size", size, "--threads", 1, "--json"
        peer, process = json.loads(run_process(*command, "--backend", "gobnilp").output), measure_process(*command)
        result = json.loads(process.output)
        assert peer["status"] == result["status"] == "optimal"
        assert abs(peer["score"] - result["score"]) <= get_tolerance(result["score"])
        peer_time, cmsl_time = peer["seconds"]["search"], result["seconds"]["search"]
        times = (
            format_time(peer_time),
            format_time(cmsl_time),
            f"{peer_time / cmsl_time:,.0f}",
            format_time(process.elapsed_time),
        )
        print_row(Path(path).stem.removeprefix("example:"), len(result["variables"]), size, *times)
    return None


def benchmark_dmscore(directory, tables):
    """Compute BDeu for all subsets. DMscore is timed as a process, and cmsl both in memory and as a process."""
    print_heading("Beside DMscore", "Table", "Rows × variables", "DMscore", "Scoring", "Ratio", "`cmsl score`", "Ratio")
    if not shutil.which("dmscore"):
        return print_row("dmscore is not on PATH")
    for path in tables:
        score = cmsl.load(path).score
        np.savetxt(directory / "table.dat", np.transpose(score.data.columns), fmt="%d")
        peer = measure_process("dmscore", "-o", directory / "peer.score", directory / "table.dat", 1).elapsed_time
        scoring_time = measure_call(
            lambda score=score: score.select(list(range(score.n))).compute_score_table(score.n, Budget())
        )
        process = measure_process(*CMSL, "score", path, "-o", directory / "cmsl.score").elapsed_time
        assert np.allclose(
            *(cmsl.load(directory / name).score.scores for name in ("peer.score", "cmsl.score")),
            rtol=0,
            atol=1e-4,
        )
        cells = [
            cell
            for elapsed_time in (scoring_time, process)
            for cell in (format_time(elapsed_time), f"{peer / elapsed_time:.1f}")
        ]
        print_row(path.stem, f"{score.data.sample_count:,} × {score.n}", format_time(peer), *cells)
    return None
