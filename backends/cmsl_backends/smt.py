"""Optimisation modulo difference logic with Z3, in the line of Corander et al. (2013). See docs/encodings.md."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cmsl.errors import Unsupported
from cmsl.runtime.budget import Budget
from cmsl.runtime.extras import get_missing_extra_reason
from cmsl.search.backend import Backend
from cmsl.search.state import Search
from cmsl.structures.graphs import Edge, get_clique_edges
from cmsl_backends._choice_costs import ChoiceCosts, WeightedCut

_BYTES_PER_TERM = 600


class Script:
    """SMT-LIB text whose soft assertions weigh a graph's cost minus `constant_cost`.

    The constant tI is true if choice I is taken, eK if the edge that `edges` numbers K is present, and pV is the
    position of vertex V in the order.
    """

    def __init__(self, choices: ChoiceCosts, budget: Budget, cuts: Sequence[WeightedCut] = ()) -> None:
        budget.require(_BYTES_PER_TERM * len(choices) * (choices.family.n + len(cuts)), "the SMT formula")
        self.constant_cost, costs = choices.subtract_multipliers(cuts)
        self.edges: dict[Edge, int] = {edge: index for index, edge in enumerate(choices.list_edges())}
        lines = [f"(declare-const t{index} Bool)" for index in range(len(choices))]
        lines += [f"(declare-const e{index} Bool)" for index in self.edges.values()]
        lines += [f"(declare-const p{v} Int)" for v in range(choices.family.n)]
        lines += [f"(assert {formula})" for formula in self._generate_constraints(choices, budget)]
        lines += [f"(assert-soft (not t{index}) :weight {cost})" for index, cost in enumerate(costs.tolist()) if cost]
        for mask, multiplier in cuts:
            vertices = sorted(set(choices.vertex[mask].tolist()))
            entries = " ".join(_format_any((mask & (choices.vertex == v)).nonzero()[0].tolist()) for v in vertices)
            lines.append(f"(assert (or {entries}))")
            limits = range(1, len(vertices) if multiplier else 0)
            lines += [f"(assert-soft ((_ at-most {limit}) {entries}) :weight {multiplier})" for limit in limits]
        self.text = "\n".join([*lines, ""])

    def _generate_constraints(self, choices: ChoiceCosts, budget: Budget) -> Iterator[str]:
        by_vertex, by_arc = defaultdict(list), defaultdict(list)
        for index, (v, parents) in enumerate(choices.list_choices()):
            budget.check()
            by_vertex[v].append(index)
            for u in parents:
                by_arc[u, v].append(index)
            yield from (f"(=> t{index} e{self.edges[edge]})" for edge in get_clique_edges([parents]))
        for v in range(choices.family.n):
            yield _format_any(by_vertex[v])
            yield f"((_ at-most 1) false {' '.join(f't{index}' for index in by_vertex[v])})"
        yield from (f"(=> {_format_any(indices)} (< p{u} p{v}))" for (u, v), indices in by_arc.items())
        for (u, v), index in self.edges.items():
            yield f"(= e{index} {_format_any(by_arc[u, v] + by_arc[v, u])})"
        yield from (f"(not (and t{first} t{second}))" for first, second in choices.find_reversible_pairs(budget))


def _format_any(choice_indices: Iterable[int]) -> str:
    return f"(or false {' '.join(f't{index}' for index in choice_indices)})"


def solve(search: Search) -> None:
    import z3

    from cmsl_backends._relaxation import select_surviving_choices

    choices, cuts = select_surviving_choices(search)
    if search.is_proven:
        return
    script, context = Script(choices, search.budget, cuts), z3.Context()  # a context serves one thread
    optimizer = z3.Optimize(ctx=context)
    optimizer.set(ctrl_c=False)
    optimizer.from_string(script.text)

    with search.budget.on_stop(context.interrupt):
        search.budget.check()
        status = optimizer.check()
    search.budget.check()
    if status == z3.unknown:
        raise Unsupported(f"Z3 stopped without an answer: {optimizer.reason_unknown()}")
    min_cost = choices.get_cutoff(search) + 1
    if status == z3.sat:
        model = optimizer.model()
        search.offer([edge for edge, index in script.edges.items() if z3.is_true(model[z3.Bool(f"e{index}", context)])])
        min_cost = script.constant_cost + sum(model.eval(total, True).as_long() for total in optimizer.objectives())
    choices.report_bound(search, min_cost)


BACKEND = Backend(
    solve,
    summary="optimisation modulo difference logic (Z3)",
    limits="about 30,000 candidate cliques; a few hundred without cuts",
    presolve="bounds",
    options={"cuts": True},
    missing=lambda: get_missing_extra_reason("z3", "smt"),
)
