"""The proof log from which a certificate is written. docs/certificates.md lists the kinds of proof step."""

import math
from typing import Any

import numpy as np

from cmsl.structures.graphs import Edge

ProofStep = dict[str, Any]


class Proof:
    """The proof steps for one subproblem. Of the steps that only give a bound, the tightest is kept."""

    def __init__(self) -> None:
        self.rounding_error = 0.0
        """The rounding error of the solver's bound; set when the solve ends."""
        self.clear()

    def clear(self) -> None:
        self._steps: list[ProofStep] = []
        self._tightest: tuple[float, list[ProofStep]] = (math.inf, [])
        self._branch: tuple[Edge, Proof, Proof] | None = None

    def log_screening(self, bound: float, kind: str, **witness: Any) -> None:
        self._steps.append({"kind": kind, "screen": True, **witness})
        if bound <= self._tightest[0]:
            self._tightest = bound, []

    def log_bound(self, bound: float, kind: str, **witness: Any) -> None:
        if bound < self._tightest[0]:
            self._tightest = bound, [{"kind": kind, "screen": False, **witness}]

    def log_single_root_bound(self, bound: float, n: int, root: int) -> None:
        """Log a lattice bound with one `root`, for which each set's only dual value is its value."""
        empty_dual = {"sets": np.zeros((0, 1), np.int16), "shares": np.zeros((0, 1))}
        self.log_bound(bound, "lattice", roots=np.array([root]), best=np.zeros((n, 1)), even_from=0, **empty_dual)

    def log_reward(self, edge: Edge, amount: float) -> None:
        self._steps.append({"kind": "reward", "edge": list(edge), "amount": float(amount)})

    def log_branch(self, edge: Edge) -> tuple[Proof, Proof]:
        """Log a branching on `edge`, and return the logs for the graphs without it and with it."""
        self._branch = edge, Proof(), Proof()
        return self._branch[1:]

    def get_steps(self) -> list[ProofStep]:
        steps = [*self._steps, *self._tightest[1]]
        if self._branch:
            edge, absent, present = self._branch
            steps += [
                {"kind": "branch", "edge": list(edge), "without": absent.get_steps(), "with": present.get_steps()}
            ]
        return steps
