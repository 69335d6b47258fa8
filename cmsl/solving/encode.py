"""Write the model that an encoding backend would solve, with the key that decodes a solution into a graph."""

import errno
import json
from collections.abc import Callable, Mapping
from pathlib import Path

from cmsl.errors import InputError
from cmsl.instance import Instance
from cmsl.runtime.budget import Budget
from cmsl.runtime.files import replace_atomically, write_text
from cmsl.search.backend import Backend
from cmsl.search.state import Search
from cmsl.solving.mixed_reduction import remove_auxiliary_edges
from cmsl.solving.pipeline import Pipeline, remove_constant_variables
from cmsl.structures.graphs import Edge
from cmsl_backends import asp, smt
from cmsl_backends._choice_costs import ChoiceCosts

KEY_VERSION = 1
SUFFIXES = (".wcnf", ".pb", ".pbtxt", ".lp", ".smt2")
KeyFormatter = Callable[[Mapping[Edge, int]], str]
"""Maps the model variable of each edge to the key, as one line of JSON."""


def check_suffix(path: Path) -> None:
    if path.suffix not in SUFFIXES:
        raise InputError(f"cannot infer the model format of {path}; end its name in {', '.join(SUFFIXES)}")


def write_model(instance: Instance, path: Path, presolve: str = "bounds", cuts: bool = True) -> int:
    """Write the model in the format of the suffix of `path`, and return the number of parent sets in it."""
    check_suffix(path)
    reduced, budget = remove_constant_variables(instance), Budget()
    pipeline = Pipeline(reduced, budget)
    # This ends with an incumbent that has every required edge, so screening has kept the true optimum.
    no_op = Backend(lambda _: None, summary="does nothing")
    search = budget.run_interruptible(lambda: pipeline.run_solvers(pipeline.start_search(), presolve, no_op))
    choices = ChoiceCosts.build(search)

    def format_key(edges: Mapping[Edge, int], shift: int = 0) -> str:
        """Return the key as one line of JSON. The model has rounded each cost down to a multiple of 2^`shift`."""
        unit = choices.unit * 2**shift
        fields = {
            "format": "cmsl-encoding",
            "version": KEY_VERSION,
            "offset": search.objective.offset + float(choices.base * choices.unit),
            "unit": float(unit),
            "error": float(search.n * (choices.unit + unit * bool(shift))) + search.rounding_error,
            "variables": instance.names,
            "edges": [
                [edges[u, v], reduced.names[u], reduced.names[v]] for u, v in remove_auxiliary_edges(reduced, edges)
            ],
        }
        return json.dumps(fields)

    if path.suffix == ".wcnf":
        return _write_wcnf(search, choices, format_key, path)
    if path.suffix == ".lp":
        program = asp.Program(choices, budget)
        required = (f":- not edge({program.edges[edge]}).\n" for edge in search.objective.required)
        write_text(path, "".join([f"% {format_key(program.edges, program.shift)}\n", program.text, *required]))
    elif path.suffix == ".smt2":
        script = smt.Script(choices, budget)
        required = (f"(assert e{script.edges[edge]})\n" for edge in search.objective.required)
        commands = "(check-sat)\n(get-objectives)\n(get-model)\n"
        write_text(path, "".join([f"; {format_key(script.edges)}\n", script.text, *required, commands]))
    else:
        return _write_proto(search, choices, format_key, path, cuts)
    return len(choices)


def _write_wcnf(search: Search, choices: ChoiceCosts, format_key: KeyFormatter, path: Path) -> int:
    from pysat.formula import WCNF

    from cmsl_backends.maxsat.formula import Formula

    formula, wcnf = Formula(choices, search.budget), WCNF()
    wcnf.hard = formula.hard + [[formula.edges[edge]] for edge in search.objective.required]
    wcnf.soft, wcnf.wght = [[literal] for literal in formula.soft], list(formula.soft.values())
    with replace_atomically(path) as temporary_path, temporary_path.open("w", encoding="ascii", newline="") as file:
        wcnf.to_fp(file, comments=[f"c {format_key(formula.edges)}"])
    return len(choices)


def _write_proto(search: Search, choices: ChoiceCosts, format_key: KeyFormatter, path: Path, cuts: bool) -> int:
    from cmsl_backends._relaxation import CutBound, find_cuts
    from cmsl_backends.cpsat.model import NetworkModel

    unbounded = Search(search.objective)  # the cuts must give the bound even if the presolve proved one
    unbounded.offer(search.best.edges)
    relaxation = find_cuts(unbounded, choices) if cuts else CutBound(choices.cost)
    surviving = choices.select(relaxation.min_costs <= choices.get_max_cost(search.threshold))
    network = NetworkModel(surviving, relaxation.cuts, search.budget)
    network.model.add_bool_and([network.edges[edge] for edge in search.objective.required])
    network.model.name = format_key({edge: present.index for edge, present in network.edges.items()})
    with replace_atomically(path) as temporary_path:
        if not network.model.export_to_file(str(temporary_path)):
            raise OSError(errno.EIO, "OR-Tools could not write the file", str(path))
    return len(surviving)
