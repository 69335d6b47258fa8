"""Read and write score files, with one score per set (Junctor, Adjunct) or per family (see `cmsl.data.jkl`)."""

import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from cmsl.data import jkl
from cmsl.data.limits import MAX_COLUMNS, MAX_SCORES, check_limit
from cmsl.errors import InputError, format_option
from cmsl.instance import Instance
from cmsl.runtime.budget import Budget
from cmsl.runtime.files import replace_atomically
from cmsl.scores.stored import StoredScore
from cmsl.structures import sets

SCORE_FORMATS = ("junctor", "adjunct", "jkl")

_HEADER = re.compile(r"\s*(?:DMST\s+(\d{1,18})\s+subset_scores\s+colex_order|(\d{1,18}))\s+(\d{1,18})(?!\S)")
_BLOCK = re.compile(r"(?s).{1,1000000}\S*")
_BLOCK_SCORES = 1 << 16


def read_set_scores(text: str) -> StoredScore:
    """Parse the `text` of a Junctor or an Adjunct file."""
    header = _HEADER.match(text)
    if header is None:
        raise InputError("a score file starts with 'N M', or with 'DMST N subset_scores colex_order M'")
    n, max_size = int(header[1] or header[2]), int(header[3])
    if not n or not max_size:
        raise InputError(f"the header declares sets of up to {max_size} of {n} variables; both must be positive")
    check_limit(n, MAX_COLUMNS, "variables in the header")
    expected_count = sets.count_sets(n, min(max_size, n, MAX_SCORES.bit_length()))
    check_limit(expected_count, MAX_SCORES, "scores declared by the header")
    blocks = [_parse_block(text, block) for block in _BLOCK.finditer(text, header.end())]
    actual_count = sum(map(len, blocks))
    if actual_count != expected_count:
        problem = "is truncated" if actual_count < expected_count else "is too long"
        raise InputError(
            f"the file {problem}: its header declares {expected_count:,} scores, but it has {actual_count:,}"
        )
    # Truncation inside the last number does not change the count. After six decimals it is harmless.
    if not text[-1].isspace() and (not re.search(r"\.\d{6,}\Z", text[-40:]) or "e" in text[header.end() :]):
        raise InputError("the last score has no line ending, so it may be truncated; if it is complete, add one")
    return StoredScore(n, max_size, np.concatenate(blocks))


def _parse_block(text: str, block: re.Match[str]) -> np.ndarray:
    try:
        return np.array(block[0].split(), np.float64)
    except ValueError:
        for line_number, line in enumerate(block[0].split("\n"), text.count("\n", 0, block.start()) + 1):
            for word in line.split():
                jkl.parse_score(word, line_number)
        raise


def save_scores(
    instance: Instance, path: str | os.PathLike[str], format: str = "junctor", threads: int | None = None
) -> None:
    """Score every set that `instance` allows as a clique, and write the scores to `path` in `format`."""
    check_format(format)
    if instance.required or instance.forbidden or instance.edge_penalty or instance.edge_weights:
        raise InputError(
            f"a score file cannot store {format_option('require')}, {format_option('forbid')} or "
            f"{format_option('edge_penalty')}; give them when solving"
        )
    if instance.needs_strong_decomposability:
        raise InputError(
            "a score file cannot express that the graph of a mixed table must be strongly decomposable; "
            f"solve the table itself, or make it categorical with {format_option('bins')}"
        )
    budget, max_size = Budget(threads), instance.clique_limit
    count = sets.count_sets(instance.n, min(max_size, MAX_SCORES.bit_length()))
    if count > MAX_SCORES:
        raise InputError(
            f"the file would have more than {MAX_SCORES:,} scores; give a lower {format_option('max_clique_size')}"
        )
    budget.require(count * (200 if format == "jkl" else 20), f"scoring {count:,} sets")
    table = budget.run_interruptible(lambda: instance.score.compute_score_table(max_size, budget).values)
    write_scores(path, instance.names, max_size, table, format)


def write_scores(
    path: str | os.PathLike[str], names: Sequence[str], max_size: int, table: np.ndarray, format: str
) -> None:
    """Write the scores of all sets of at most `max_size` variables, given in colex order.

    `format` is one of `SCORE_FORMATS`, of which only "jkl" keeps the names. Scores are written at full precision.
    """
    n, max_size = len(names), min(max_size, len(names))
    table = StoredScore(n, max_size, table).scores
    if format == "jkl":
        chunks = jkl.format_local_scores(names, max_size, table)
    else:
        chunks = _format_set_scores(n, max_size, table, format)
    with replace_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(chunks)


def check_format(format: str) -> None:
    """Raise an `InputError` unless `format` is one of `SCORE_FORMATS`."""
    if format not in SCORE_FORMATS:
        raise InputError(f"there is no score format {format!r}; choose from {', '.join(SCORE_FORMATS)}")


def _format_set_scores(n: int, max_size: int, table: np.ndarray, format: str) -> Iterator[str]:
    yield f"{n} {max_size}\n" if format == "junctor" else f"DMST\n{n}\nsubset_scores\ncolex_order {max_size}\n"
    for start in range(0, len(table), _BLOCK_SCORES):
        yield "\n".join(map(repr, table[start : start + _BLOCK_SCORES].tolist())) + "\n"
