from dataclasses import replace
from itertools import pairwise

import cmsl
from cmsl.solving.summary import format_summary
from cmsl.structures.solution import Solution


def test_summary_prints_long_chain_completely_and_escapes_names():
    names = (*(f"v{v}" for v in range(1000)), "[bold]" + "x" * 300, ":smile:\x1b")
    edges = tuple(pairwise(names))
    separators, parents = ((), *((name,) for name in names[1:-1])), (None, *range(len(edges) - 1))
    chain = Solution(names, edges, edges, separators, parents)
    lines = format_summary(replace(cmsl.solve({"a": list("xy")}), solution=chain)).splitlines()[-len(edges) :]
    assert lines[0] == "  v0, v1"
    assert f"[{names[-2]}] :smile:\\x1b" in lines[-1]
    assert max(map(len, lines[:-2])) < 120
