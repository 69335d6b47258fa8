"""Format a comparison as text."""

import shlex
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from cmsl.comparison.crosscheck import Disagreement
from cmsl.comparison.row import STATUSES, BestScores, Row, find_best_scores
from cmsl.runtime.machine import format_bytes
from cmsl.runtime.text import escape_controls, format_table

_LEFT_ALIGNED_COLUMNS = ("instance", "backend", "status", "")
_MAX_MESSAGE_LENGTH = 100


def format_report(rows: list[Row], disagreements: list[Disagreement], stopped: str | None) -> str:
    """Return a table of `rows`, the totals of each variant, and a description of `disagreements`."""
    best_scores = find_best_scores(rows)
    headings = list(_format_row(Row(""), best_scores))
    if all(row.distance is None for row in rows):
        headings.remove("from truth")
    fields = [itemgetter(*headings)(_format_row(row, best_scores)) for row in rows]
    right_aligned = {index for index, name in enumerate(headings) if name not in _LEFT_ALIGNED_COLUMNS}
    lines = [*format_table([headings, *fields], right_aligned), "", *_format_totals(rows, best_scores), ""]
    if stopped:
        lines.append(f"Not every run was made ({stopped}).")
    if not disagreements:
        graph_count = sum(row.score is not None for row in rows)
        lines.append(f"No disagreement. Graphs verified, and checked against every bound: {graph_count}.")
    for disagreement in disagreements:
        lines += _format_disagreement(disagreement, rows[0].settings)
    return "\n".join(map(escape_controls, lines))


def _format_row(row: Row, best_scores: BestScores) -> dict[str, str]:
    """Return the text of each column, by its heading."""

    def format_number(number: float | None, template: str) -> str:
        return "-" if number is None else template.format(number)

    return {
        "instance": row.instance,
        "n": str(row.n or "-"),
        "backend": row.variant,
        "status": row.status,
        "score": format_number(row.score, "{:.6f}"),
        "short by": format_number(row.compute_shortfall(best_scores), "{:.4g}"),
        "gap": "0" if row.status == "optimal" else format_number(row.gap, "{:.4g}"),
        "to best": format_number(row.time_to_best, "{:.3f} s"),
        "to proof": format_number(row.time_to_proof, "{:.3f} s"),
        "memory": "-" if row.peak_memory is None else format_bytes(row.peak_memory),
        "from truth": format_number(row.distance, "{}"),
        "": row.message if len(row.message) <= _MAX_MESSAGE_LENGTH else row.message[: _MAX_MESSAGE_LENGTH - 3] + "...",
    }


def _format_totals(rows: list[Row], best_scores: BestScores) -> Iterator[str]:
    for variant in dict.fromkeys(row.variant for row in rows):
        runs = [row for row in rows if row.variant == variant]
        counts = Counter(row.status for row in runs)
        other_counts = "".join(f", {counts[status]} {status}" for status in STATUSES[1:] if counts[status])
        proof_time = f" in {sum(row.time_to_proof or 0 for row in runs):.3f} s" if counts["optimal"] else ""
        line = f"{variant}: {counts['optimal']} of {len(runs)} proven{proof_time}{other_counts}"
        if counts["optimal"] < len(runs):
            shortfalls = [shortfall for row in runs if (shortfall := row.compute_shortfall(best_scores)) is not None]
            line += f"; the best known score on {shortfalls.count(0)}"
            line += f", and at worst {max(shortfalls):.4g} short" if any(shortfalls) else ""
        if distances := [row.distance for row in runs if row.distance is not None]:
            line += f"; on average {sum(distances) / len(distances):.3g} edges from the true graph"
        yield line


def _format_disagreement(disagreement: Disagreement, settings: dict[str, Any]) -> Iterator[str]:
    yield f"DISAGREEMENT on {disagreement.instance} with n = {disagreement.n}:"
    yield from (f"  {fault.culprit}: {fault.message}" for fault in disagreement.faults)
    extent = "minimal" if disagreement.minimal else "shrinking did not finish"
    yield f"  Smallest failing instance: n = {disagreement.shrunk.n} ({extent})."
    if disagreement.path:
        command = ["cmsl", "compare", str(disagreement.path), "--backends", ",".join(disagreement.faults[0].variants)]
        for option, default in (("seed", 0), ("threads", 1)):
            if settings[option] != default:
                command += [f"--{option}", str(settings[option])]
        yield f"  Repeat it with: {shlex.join(command)}"
