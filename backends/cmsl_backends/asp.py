"""Answer-set programming with clingo, in the line of Janhunen et al. (2017). See docs/encodings.md."""

from collections.abc import Iterator, Sequence
from typing import Any

from cmsl.runtime.budget import Budget
from cmsl.runtime.extras import get_missing_extra_reason
from cmsl.search.backend import Backend
from cmsl.search.state import Search
from cmsl.structures.graphs import Edge
from cmsl_backends._choice_costs import ChoiceCosts, WeightedCut

_RULES = """
1 { take(I) : choice(I,V,_) } 1 :- vertex(V).
arc(U,V) :- take(I), choice(I,V,_), parent(I,U).
edge(E) :- arc(U,V), pair(E,U,V).
edge(E) :- arc(V,U), pair(E,U,V).
:- arc(U,V), arc(W,V), pair(E,U,W), not edge(E).
#edge (U,V) : arc(U,V).
:- take(I), take(J), reversible(I,J).
enters(C,V) :- take(I), choice(I,V,_), cut(C,I).
:- multiplier(C,_), not enters(C,_).
:~ take(I), choice(I,_,W). [W,I]
:~ multiplier(C,W), vertex(K), K > 0, K < { enters(C,V) }. [W,C,K]
#show edge/1.
"""
_BYTES_PER_TERM = 400


class Program:
    """The weights are costs divided by 2^`shift` and rounded down, since clingo has 32-bit integers.

    A graph with the weight w costs at least `constant_cost` + (w << `shift`). `edges` numbers the candidate edges.
    """

    def __init__(self, choices: ChoiceCosts, budget: Budget, cuts: Sequence[WeightedCut] = ()) -> None:
        budget.require(_BYTES_PER_TERM * len(choices) * (choices.family.n + len(cuts)), "the answer-set program")
        self.constant_cost, costs = choices.subtract_multipliers(cuts)
        # clingo adds the weights of atoms that are equivalent.
        max_weight = max([int(costs.max(initial=0)), *(multiplier for _, multiplier in cuts)]) * (
            choices.family.n + len(cuts)
        )
        self.shift = max(0, max_weight.bit_length() - 31)
        self.edges: dict[Edge, int] = {edge: index for index, edge in enumerate(choices.list_edges())}
        self.text = "\n".join([*self._generate_facts(choices, costs.tolist(), cuts, budget), _RULES])

    def _generate_facts(
        self, choices: ChoiceCosts, costs: list[int], cuts: Sequence[WeightedCut], budget: Budget
    ) -> Iterator[str]:
        yield f"vertex(0..{choices.family.n - 1})."
        yield from (f"pair({index},{u},{v})." for (u, v), index in self.edges.items())
        for index, (v, parents) in enumerate(choices.list_choices()):
            budget.check()
            yield f"choice({index},{v},{costs[index] >> self.shift})." + "".join(
                f" parent({index},{u})." for u in parents
            )
        yield from (f"reversible({first},{second})." for first, second in choices.find_reversible_pairs(budget))
        for index, (mask, multiplier) in enumerate(cuts):
            yield f"multiplier({index},{multiplier >> self.shift})."
            yield from (f"cut({index},{choice})." for choice in mask.nonzero()[0].tolist())


def solve(search: Search) -> None:
    import clingo

    from cmsl_backends._relaxation import select_surviving_choices

    choices, cuts = select_surviving_choices(search)
    if search.is_proven:
        return
    program = Program(choices, search.budget, cuts)
    edges = list(program.edges)
    # clingo warns that the projection can skip a lighter orientation of a graph, but that graph was already offered.
    control = clingo.Control(["--opt-strategy=usc,stratify", "--project", "--models=0"], logger=lambda *_: None)
    control.add(program.text)
    control.ground()

    def offer_model(model: Any) -> None:
        search.offer([edges[atom.arguments[0].number] for atom in model.symbols(shown=True)])

    def report_bound(weights: Sequence[int]) -> None:
        choices.report_bound(search, program.constant_cost + (sum(weights) << program.shift))

    # The optimum of rounded weights may leave a gap. Then every graph whose weight allows an improvement is scored.
    for mode in ("opt", "enum"):
        max_weight = (choices.get_cutoff(search) - program.constant_cost) >> program.shift
        control.configuration.solve.opt_mode = f"{mode},{max_weight}"  # type: ignore[union-attr]
        with search.budget.on_stop(control.interrupt):
            search.budget.check()
            result = control.solve(on_model=offer_model)
        search.budget.check()
        is_optimum = mode == "opt" and result.satisfiable
        report_bound(list(map(int, control.statistics["summary"]["costs"])) if is_optimum else [max_weight + 1])
        if search.is_proven:
            return


BACKEND = Backend(
    solve,
    summary="answer-set programming with an acyclicity constraint (clingo)",
    limits="about 30,000 candidate cliques; a few hundred without cuts",
    presolve="bounds",
    options={"cuts": True},
    missing=lambda: get_missing_extra_reason("clingo", "asp"),
)
