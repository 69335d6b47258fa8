"""GOBNILP and BBMarkov local scores: s(parents + child) − s(parents), listed for each child."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cmsl.data.limits import MAX_COLUMNS, check_limit
from cmsl.errors import InputError
from cmsl.scores.stored import StoredScore
from cmsl.structures import sets

_Line = tuple[int, str]
_LocalScores = dict[int, float]
"""One child's score for each set of parents, which is a bit mask."""


def parse_score(word: str, line_number: int) -> float:
    """Return `word` as a finite float, or raise an `InputError` that names `line_number`."""
    try:
        score = float(word)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InputError(f"line {line_number:,} has the score {word[:40]!r}, which is not a finite number")
    return score


def read_local_scores(text: str, max_clique_size: int | None) -> tuple[tuple[str, ...], StoredScore]:
    """Return the names and the set scores in `text`. Families larger than `max_clique_size` are ignored."""
    sections = _split_sections(text)
    names = tuple(sections)
    bits = {name: 1 << v for v, name in enumerate(names)}
    max_parents = max(1, max_clique_size or len(names)) - 1
    local_scores = [_parse_section(name, lines, bits, max_parents) for name, lines in sections.items()]
    max_size = 1 + max((parents.bit_count() for scores in local_scores for parents in scores), default=0)
    expected_count = sets.count_sets(len(names) - 1, min(max_size - 1, 64))
    for name, scores in zip(names, local_scores, strict=True):
        if len(scores) != expected_count:
            raise InputError(
                f"the file is pruned: {name!r} has {len(scores):,} of the {expected_count:,} sets of up to "
                f"{max_size - 1} parents, and the best chordal graph may need the others; "
                "write the scores again with pruning off"
            )
    decimals = max(len(line.split()[0].partition(".")[2]) for _, line in sections[names[0]])
    table = _compute_set_scores(names, local_scores, 10.0 ** -max(decimals, 4))
    return names, StoredScore(len(names), max_size, table)


def _split_sections(text: str) -> dict[str, list[_Line]]:
    """Return each variable's score lines, with their line numbers."""
    lines = [line for line in enumerate(text.split("\n"), 1) if line[1].strip()]
    n = _parse_count(lines[0][1].strip() if lines else "")
    if not n:
        raise InputError("a .jkl file starts with the number of variables, alone on a line")
    check_limit(n, MAX_COLUMNS, "variables in the header")
    sections: dict[str, list[_Line]] = {}
    index = 1
    while len(sections) < n:
        if index >= len(lines):
            raise InputError(f"the file is truncated: it has {len(sections):,} of its {n:,} variables")
        line_number, line = lines[index]
        name, *count_words = line.split()
        count = _parse_count(" ".join(count_words))
        if count is None or name in sections:
            raise InputError(f"line {line_number:,} must contain a new variable's name and its number of scores")
        sections[name] = lines[index + 1 : index + 1 + count]
        if len(sections[name]) < count:
            raise InputError(f"the file is truncated: {name!r} has {len(sections[name]):,} of {count:,} scores")
        index += 1 + count
    if index < len(lines):
        raise InputError(f"line {lines[index][0]:,} comes after the last of the {n:,} variables")
    return sections


def _parse_count(word: str) -> int | None:
    return int(word) if word.isdecimal() and len(word) < 20 else None


def _parse_section(child: str, lines: list[_Line], bits: dict[str, int], max_parents: int) -> _LocalScores:
    scores: _LocalScores = {}
    for line_number, line in lines:
        words = line.split()
        size = len(words) - 2
        if size < 0 or words[1] != str(size):
            raise InputError(f"line {line_number:,} must contain a score, a number of parents and that many names")
        try:
            parents = sum(map(bits.__getitem__, words[2:]))
        except KeyError as error:
            raise InputError(f"line {line_number:,} has the parent {error}, which is not a variable") from None
        if parents.bit_count() != size or parents & bits[child] or parents in scores:
            raise InputError(f"line {line_number:,} repeats a variable, or a set of parents of {child!r}")
        score = parse_score(words[0], line_number)
        if size <= max_parents:
            scores[parents] = score
    return scores


def _compute_set_scores(names: Sequence[str], local_scores: list[_LocalScores], rounding: float) -> np.ndarray:
    """Sum the local scores along one variable order, and check that every other order gives the same sums."""
    set_scores = {0: 0.0}
    for child, scores in enumerate(local_scores):
        bit = 1 << child
        set_scores |= {parents | bit: set_scores[parents] + score for parents, score in scores.items() if parents < bit}
    for child, scores in enumerate(local_scores):
        bit = 1 << child
        for parents, score in scores.items():
            family_score, parent_score = set_scores[parents | bit], set_scores[parents]
            tolerance = (parents.bit_count() + 1) * (rounding + 1e-10 * (1 + abs(family_score) + abs(parent_score)))
            if abs(family_score - parent_score - score) > tolerance:
                family = [name for v, name in enumerate(names) if (parents | bit) >> v & 1]
                raise InputError(
                    f"the scores are not score-equivalent (K2 is not, BDeu is): two orders of {family} "
                    f"differ by {abs(family_score - parent_score - score):.3g}, so a graph has no unique score"
                )
    return np.array([set_scores[members] for members in sorted(set_scores)])


def format_local_scores(names: Sequence[str], max_size: int, table: np.ndarray) -> Iterator[str]:
    """Yield a .jkl file in chunks. Spaces in names become underscores, and the best parent sets come first."""
    n, words = len(names), ["_".join(name.split()) or "_" for name in names]
    word, use_count = Counter(words).most_common(1)[0]
    if use_count > 1:
        raise InputError(f"{use_count} variables would be named {word!r} in a .jkl file, which allows no spaces")
    parent_sets = sets.unrank_range(n - 1, max_size - 1, 0, sets.count_sets(n - 1, max_size - 1))
    members = sets.unpack(parent_sets)
    yield f"{n}\n"
    for child, word in enumerate(words):
        parents = parent_sets + (parent_sets >= child)
        families = -np.sort(-np.column_stack([parents, np.full(len(parents), child)]), axis=1)
        scores = table[sets.rank_sets(families, n, max_size)] - table[sets.rank_sets(parents, n, max_size)]
        other_words = [f" {other}" for other in words[:child] + words[child + 1 :]]
        order = np.argsort(-scores, kind="stable")
        yield f"{word} {len(scores)}\n"
        for row, score in zip(order.tolist(), scores[order].tolist(), strict=True):
            yield f"{score!r} {len(members[row])}{''.join([other_words[v] for v in members[row]])}\n"
