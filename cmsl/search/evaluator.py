"""Evaluate the objective for a kernel that requests a few sets at a time.

Values come from the objective's cached table if there is one, and otherwise from the score's compiled callback. The
remaining requests go to Python, so every score is supported.
"""

import numpy as np

from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit import kernel, subroutine
from cmsl.runtime.jit.callback import Callback, bind_arguments, run_callback
from cmsl.scores.score_requests import REQUEST_COUNT, WORK, ScoreRequestBuffer
from cmsl.search.objective import Objective
from cmsl.structures import sets
from cmsl.structures.sets import PAD

_NO_TABLE = np.frombuffer(b"")  # read-only like a real one, so that the kernel is compiled once


class SetEvaluator:
    """`callback` evaluates `requests`. After an `error` it returns -inf, and sets `error_flag[0]`."""

    def __init__(self, objective: Objective, requests: ScoreRequestBuffer, error_flag: np.ndarray) -> None:
        self._objective, self._requests, self._error_flag = objective, requests, error_flag
        self.error: BaseException | None = None
        table, python = objective.cached_table, Callback.from_function(self._evaluate_in_python)
        compiled = objective.score.build_score_callback(requests) if table is None else None
        count_table = sets.get_count_table(objective.n, 0 if table is None else objective.max_size)
        arrays = _NO_TABLE if table is None else table, count_table, objective.singleton_scores, objective.edge_weights
        targets = compiled.target if compiled else (0, 0), python.target
        self.callback = Callback.from_kernel(_bind_evaluator, (tuple(requests), arrays, targets), (compiled, python))

    def _evaluate_in_python(self) -> None:
        requested_sets, values, counters = self._requests
        rows = np.flatnonzero(np.isnan(values[: counters[REQUEST_COUNT]]))
        try:
            members = -np.sort(-requested_sets[rows], axis=1)
            values[rows] = self._objective.values(members[:, : sets.get_sizes(members).max()].copy())
        except BaseException as error:
            self.error, values[rows], self._error_flag[0] = self.error or error, -np.inf, 1
        counters[WORK] += COSTS.python_callback_work + int(
            1e9 * self._objective.score.estimated_time_per_set * len(rows)
        )


@kernel
def _bind_evaluator(arguments: tuple, buffer: np.ndarray) -> int:
    return bind_arguments(_evaluate_requests, arguments, buffer)


@subroutine
def _evaluate_requests(arguments: tuple) -> None:
    (requested_sets, values, counters), arrays, (compiled, python) = arguments
    table, count_table, singleton_scores, edge_weights = arrays
    if compiled[0]:
        run_callback(compiled[0], compiled[1])
    needs_python = False
    for index in range(counters[REQUEST_COUNT]):
        members, size = requested_sets[index], 0
        while size < len(members) and members[size] != PAD:
            size += 1
        if len(table):
            rank = 0
            for v in members[:size]:
                max_size = count_table.shape[1] - 1
                for u in members[:size]:
                    max_size -= u > v
                rank += count_table[v, max_size]
            values[index], counters[WORK] = table[rank], counters[WORK] + 100
        elif compiled[0]:
            for column in range(size):
                values[index] -= singleton_scores[members[column]]
                for u in members[: column if len(edge_weights) else 0]:
                    values[index] += edge_weights[members[column], u]
        else:
            values[index] = np.nan
        needs_python |= np.isnan(values[index])
    if needs_python:
        run_callback(python[0], python[1])
