"""Compare every exact backend with the times of Rantanen (2017, Tables 2 and 3) and Orfanides and Pérez (2020).

All use BDeu with an equivalent sample size of 1. The thesis publishes neither its files nor its optima, so each case
states which file stands in for it. Its times are from a 2.83 GHz Xeon E5440 and exclude scoring; ours include it.
"""

import sys
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from typing import NamedTuple
from unittest.mock import patch

import cmsl
from cmsl.comparison import driver
from cmsl.comparison.crosscheck import find_faults
from cmsl.comparison.figures import draw_figures
from cmsl.comparison.isolation.pool import open_pool
from cmsl.comparison.row import Row
from cmsl.comparison.variants import parse_variants
from tests.benchmarks.measure import format_time, print_heading, print_row

_AUTO_TIME_LIMIT = 60  # so that the tables have a time for `auto` on every case
_OPTIMUM_TOLERANCE = 1  # a published optimum is the sum of two rounded figures

# The file stem, its origin, and for each variable count the seconds of BBMarkov and Junctor.
TABLE_2 = [
    ("wine", "UCI, cut at the means", {13: "<1 6"}),
    ("adult", "UCI, cut by Liao et al.", {14: "58 29"}),
    ("letter", "UCI, cut at the means", {16: ">3600 592"}),
    ("voting", "UCI", {17: "281 3050"}),
    ("zoo", "UCI", {17: ">3600 2690"}),
    ("tumor", "UCI", {18: "610 12019"}),
    ("water100", "a new sample", {17: "100 2580"}),
    ("water1000", "GOBNILP's sample", {17: "2731 2592"}),
    ("water10000", "a new sample", {17: ">3600 2928"}),
    ("carpo500", "sample of Liao et al.", {17: "1625 2581"}),
    ("carpo1000", "any sample", {17: "3080 2586"}),
    ("carpo10000", "any sample", {17: ">3600 2623"}),
]
TABLE_3 = [
    ("alarm1000", "sample of Liao et al.", {17: "268 2724", 18: "1462 12477", 19: "10274 52130", 20: "49610 memout"}),
    ("heart", "UCI SPECT", {17: "41 3007", 18: "162 11179", 19: "1186 50296", 20: "15501 memout"}),
    ("insurance100", "a new sample", {17: "113 3056", 18: "494 11334", 19: "17125 50014", 20: ">86400 memout"}),
    (
        "hailfinder500",
        "sample of Liao et al.",
        {17: "225 2588", 18: "2543 12422", 19: "13749 53108", 20: "33503 memout"},
    ),
    ("mildew1000", "sample of Liao et al.", {17: "379 2590", 18: "1751 11294", 19: "33160 52572", 20: ">86400 memout"}),
    ("water100", "a new sample", {17: "100 2580", 18: "590 12244", 19: "6581 52575", 20: "61152 memout"}),
]
# The stems of the authors' own files, each with the optimum for cliques of 4 and the seconds of GOBNILP.
ORFANIDES = {
    "wine": (-1261, "8"),
    "voting": (-4643, "13"),
    "hepatitis": (-1339, "22"),
    "heart": (-2423, "52"),
    "autos": (-1573, "11072"),
    "horse": (-4560, "183"),
    "flag": (-2777, "926"),
    "water1000": (-13287, "497"),
    "alarm": (-14438, "1788"),
    "bands": (-5182, "4669"),
}


class ThesisCase(NamedTuple):
    stem: str
    origin: str
    n: int
    bbmarkov_time: str
    junctor_time: str


def benchmark_published(input_directories, output_directory, time_limit):
    """Print the tables for the files in `input_directories`, and write the log and the plot to `output_directory`."""
    paths = {path.name: path for directory in reversed(input_directories) for path in directory.glob("*")}
    file_names = {f"{stem}.csv" for stem, *_ in TABLE_2 + TABLE_3} | {f"{stem}.dat" for stem in ORFANIDES}
    if missing_names := sorted(file_names - paths.keys()):
        print(f"\nNot found in --directory, and skipped: {', '.join(missing_names)}")
    tables = {"Rantanen's Table 2": _list_cases(TABLE_2, paths), "Rantanen's Table 3": _list_cases(TABLE_3, paths)}
    instances, column_counts = {}, {}
    for stem, _, n, *_ in chain(*tables.values()):
        instance = cmsl.load(path := paths[f"{stem}.csv"], score="bdeu", categorical="*")
        if instance.n < n:
            sys.exit(f"error: {path} has {instance.n} columns, and its case needs {n}")
        instances[path.name, n], column_counts[stem] = instance.select(range(n)), instance.n
    for stem in ORFANIDES:
        if path := paths.get(f"{stem}.dat"):
            instance = cmsl.load(path, score="bdeu", header=True, arities=True, max_clique_size=4)
            instances[path.name, instance.n] = instance
    if not instances:
        return
    rows = _run_backends(instances, output_directory, time_limit)
    for title, cases in tables.items():
        _print_thesis_table(title, cases, rows, column_counts)
    mismatches = _print_orfanides_table(rows)
    proof_rows = [_apply_time_limit(row, time_limit) for row in rows.values()]
    _print_totals(proof_rows, time_limit)
    _save_cactus_plot(proof_rows, output_directory / "cactus.svg")
    if mismatches:
        sys.exit(f"error: the score of auto is not the published optimum on {', '.join(mismatches)}")


def _list_cases(table, paths):
    cases = [ThesisCase(stem, origin, n, *times.split()) for stem, origin, sizes in table for n, times in sizes.items()]
    return [case for case in cases if f"{case.stem}.csv" in paths]


def _run_backends(instances, output_directory, time_limit):
    """Return the row of each file name, n and exact backend. A run has its backend's default presolve and one thread.

    After a timeout or memout, a backend is skipped on the larger prefixes of that file.
    """
    variants = {name: f"{name}+{entry.resolve_backend().presolve}" for name, entry in parse_variants(None).items()}
    output_directory.mkdir(parents=True, exist_ok=True)
    rows = {}
    # All calls of `compare` share one pool, so each backend warms up once.
    with open_pool(None, 1) as pool, patch.object(driver, "open_pool", lambda *_: nullcontext(pool)):
        for (name, n), instance in instances.items():
            for backend, variant in variants.items():
                previous_row = rows.get((name, n - 1, backend))
                if previous_row and previous_row.status in ("timeout", "memout", "skipped"):
                    rows[name, n, backend] = Row("skipped", instance=name, n=n, variant=backend)
                    continue
                run_limit = max(time_limit, _AUTO_TIME_LIMIT) if backend == "auto" else time_limit
                comparison = cmsl.compare(
                    {name: instance}, {backend: variant}, time_limit=run_limit, output=output_directory / "log.jsonl"
                )
                if comparison.stopped:
                    sys.exit(f"error: not every run was made ({comparison.stopped})")
                (rows[name, n, backend],) = comparison.rows
            for fault in find_faults([rows[name, n, backend] for backend in variants]):
                sys.exit(f"error: {fault.culprit} made a false claim on {name} with n = {n}: {fault.message}")
    return rows


def _apply_time_limit(row, time_limit):
    """Return `row` as a timeout if its proof took over `time_limit`, so that `auto` is counted like the others."""
    is_late = row.time_to_proof is not None and row.time_to_proof > time_limit
    return replace(row, status="timeout" if is_late else row.status, settings={"time_limit": time_limit})


def _print_thesis_table(title, cases, rows, column_counts):
    """`bnb` is the algorithm of BBMarkov, and `dp` that of Junctor."""
    columns = "BBMarkov", "Junctor", "`auto`", "Faster / `auto`", "`bnb`", "BBMarkov / `bnb`", "`dp`", "Junctor / `dp`"
    print_heading(title, "Table", "Our file", "Variables", *columns)
    for stem, origin, n, *times in cases:
        size = n if n == column_counts[stem] else f"first {n} of {column_counts[stem]}"
        faster_time = min((time for time in times if time != "memout"), key=lambda time: _split_bound(time)[1])
        pairs = zip(("auto", "bnb", "dp"), (faster_time, *times), strict=True)
        cells = [cell for backend, time in pairs for cell in _format_run(rows[f"{stem}.csv", n, backend], time)]
        print_row(stem, origin, size, *map(_format_published_time, times), *cells)


def _print_orfanides_table(rows):
    """Print the table, and return the stems on which `auto` contradicts the published optimum."""
    columns = "Table", "Variables", "Published optimum", "Our score", "GOBNILP", "`auto`", "Ratio"
    print_heading("Orfanides and Pérez, with cliques of 4", *columns)
    mismatches, auto_rows = [], {row.instance: row for row in rows.values() if row.variant == "auto"}
    for stem, (optimum, time) in ORFANIDES.items():
        if row := auto_rows.get(f"{stem}.dat"):
            score = "" if row.score is None else f"{row.score:,.2f}"
            print_row(stem, row.n, f"{optimum:,}", score, _format_published_time(time), *_format_run(row, time))
            if row.status == "optimal" and abs(row.score - optimum) > _OPTIMUM_TOLERANCE:
                mismatches.append(stem)
    return mismatches


def _print_totals(rows, time_limit):
    print_heading(f"Proofs within {time_limit:g} s", "Backend", "Proven", "Total time of the proofs")
    for backend in dict.fromkeys(row.variant for row in rows if row.status != "unsupported"):
        times = [row.time_to_proof for row in rows if row.variant == backend]
        proof_times = [time for time in times if time is not None]
        print_row(f"`{backend}`", f"{len(proof_times)} of {len(times)}", format_time(sum(proof_times) or None))


def _split_bound(time):
    """Return the "<" or ">" that precedes the published `time`, or "", and its seconds."""
    return time.rstrip("0123456789"), int(time.lstrip("<>"))


def _format_published_time(time):
    return time if time == "memout" else "{}{:,} s".format(*_split_bound(time))


def _format_run(row, published_time):
    """Return the cells of the time of `row`, and of `published_time` divided by it."""
    if row.time_to_proof is None or published_time == "memout":
        return format_time(row.time_to_proof) or row.status, ""
    relation, seconds = _split_bound(published_time)
    return format_time(row.time_to_proof), f"{relation}{float(f'{seconds / row.time_to_proof:.2g}'):,.9g}"


def _save_cactus_plot(rows, path):
    from matplotlib import rc_context

    _, axes = next(draw_figures(rows))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):  # small, and the same for the same log
        axes.figure.savefig(path, metadata={"Date": None})
