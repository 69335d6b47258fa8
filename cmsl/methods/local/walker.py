"""One thread's iterated local search: perturb, climb, and accept or undo the result."""

import math
from typing import NamedTuple

import numpy as np

from cmsl.methods.local import state as layout
from cmsl.methods.local.climbing import climb_to_optimum, unlock_pair
from cmsl.methods.local.crossover import compute_graph_value
from cmsl.methods.local.edges import can_toggle, label_components, try_toggle, undo_toggles
from cmsl.methods.local.perturbation import perturb_graph
from cmsl.methods.local.state import (
    ACTIVE,
    BEST,
    CACHE_ENTRY,
    CURRENT,
    DIRTY,
    HALTED,
    LOG_LENGTH,
    MIN_GAIN,
    WalkerState,
    fill_words,
    has_bit,
    set_bit,
)
from cmsl.runtime.jit import kernel, subroutine
from cmsl.runtime.jit.atomic import is_set
from cmsl.scores.score_requests import WORK, ScoreRequestBuffer
from cmsl.search.evaluator import SetEvaluator
from cmsl.search.objective import Objective

_LOG_CAPACITY = 1 << 14
_NO_EDGES = np.zeros((0, 2), np.int64)


class Walk(NamedTuple):
    """A task: add to `graph` those of `edges` that keep it chordal, in order, then climb, then anneal."""

    graph: np.ndarray
    seed: int
    edges: np.ndarray = _NO_EDGES
    order: np.ndarray = _NO_EDGES.ravel()
    """If given, vertices are inserted in this order, each with a hill climb among the earlier ones."""
    neighbourhood: np.ndarray = _NO_EDGES.ravel()
    """The vertices to perturb."""
    work: int = 0
    """The duration of the annealing, in deterministic nanoseconds."""
    temperatures: tuple[float, float] = (0.0, 0.0)
    """The initial and final mean accepted loss, as a fraction of the geometric mean of the losses."""


class Walker:
    """A `WalkerState` on a copy of `graph`, with an empty local cache of more than `slot_count` slots."""

    def __init__(
        self,
        objective: Objective,
        graph: np.ndarray,
        required: np.ndarray,
        hash_codes: np.ndarray,
        shared_cache: np.ndarray,
        min_gain: float,
        slot_count: int,
    ) -> None:
        (n, word_count), max_size = graph.shape, min(objective.max_size, layout.MAX_CLIQUE_SIZE)
        sets, set_values, _ = ScoreRequestBuffer.build(n + 1, max_size)
        self.state = state = WalkerState(
            graph=graph.copy(),
            required=required,
            values=np.zeros(layout.VALUE_COUNT),
            bitsets=np.zeros((layout.BUCKETS + max_size + 2, word_count), np.int64),
            counters=np.zeros(layout.COUNTER_COUNT, np.int64),
            vertices=np.zeros((layout.VERTEX_ROW_COUNT, len(sets)), np.int64),
            log=np.empty(_LOG_CAPACITY, np.int64),
            shared_cache=shared_cache,
            local_cache=np.zeros(1 << max(16 * (n + 8), slot_count).bit_length(), CACHE_ENTRY),
            requested_sets=sets,
            requested_values=set_values,
        )
        self.best_adjacency = graph.copy()
        self._evaluator = SetEvaluator(
            objective, ScoreRequestBuffer(sets, set_values, state.counters), state.counters[HALTED:]
        )
        state.counters[[layout.CALLBACK_ADDRESS, layout.CALLBACK_ARGUMENT]] = self._evaluator.callback.target
        state.vertices[layout.HASH_CODE, :n], state.values[MIN_GAIN] = hash_codes, min_gain

    def raise_callback_error(self) -> None:
        if self._evaluator.error:
            raise self._evaluator.error

    @property
    def new_cache_entries(self) -> np.ndarray:
        return self.state.local_cache[self.state.local_cache["key"] != 0]


@subroutine
def _build_start_graph(
    state: WalkerState, partners: np.ndarray, edges: np.ndarray, order: np.ndarray, stop_flag: np.ndarray
) -> None:
    changed = True
    while changed and not is_set(stop_flag):  # an edge that closes a cycle now may be valid after its chords
        changed = False
        for index in range(len(edges)):
            u, w = edges[index, 0], edges[index, 1]
            if not has_bit(state.graph[u], w) and can_toggle(state, u, w):
                changed |= try_toggle(state, u, w)
    fill_words(state.bitsets[ACTIVE], 0)
    for v in order:
        set_bit(state.bitsets[ACTIVE], v)
        set_bit(state.bitsets[DIRTY], v)
        climb_to_optimum(state, partners, stop_flag)
    fill_words(state.bitsets[ACTIVE], -1)


@kernel
def run_walk(state_fields: tuple, partners: np.ndarray, task: tuple, best: np.ndarray, stop_flag: np.ndarray) -> None:
    """Run the `Walk` in `task`, and write the best graph visited to `best`, even if the walk is stopped."""
    state = WalkerState(*state_fields)
    _, seed, edges, order, vertices, work, (start_temperature, end_temperature) = task
    np.random.seed(seed)
    values, counters = state.values, state.counters
    values[CURRENT], values[BEST] = compute_graph_value(state), -np.inf
    label_components(state)
    _build_start_graph(state, partners, edges, order, stop_flag)
    for v in vertices:
        set_bit(state.bitsets[DIRTY], v)
    climb_to_optimum(state, partners, stop_flag)
    start_work, loss_count, mean_log_loss = counters[WORK], 0, 0.0
    while True:
        if values[CURRENT] > values[BEST] + values[MIN_GAIN]:
            values[BEST] = values[CURRENT]
            _copy_rows(state.graph, best)
        remaining_fraction = 1 - (counters[WORK] - start_work) / max(work, 1)
        if remaining_fraction <= 0 or not work or counters[HALTED] or is_set(stop_flag):
            break
        counters[LOG_LENGTH], old_value = 0, values[CURRENT]
        perturb_graph(state, partners, vertices[np.random.randint(len(vertices))])
        # The perturbed pair is locked during the first climb, which must therefore adapt the graph to it.
        climb_to_optimum(state, partners, stop_flag)
        unlock_pair(state)
        climb_to_optimum(state, partners, stop_flag)
        counters[WORK] += 300
        loss = old_value - values[CURRENT]
        if loss > values[MIN_GAIN]:
            loss_count += 1
            mean_log_loss += (math.log(loss) - mean_log_loss) / loss_count
            temperature = end_temperature + remaining_fraction * (start_temperature - end_temperature)
            if loss > temperature * math.exp(mean_log_loss) * -math.log(1 - np.random.random()):
                undo_toggles(state, old_value)


@subroutine
def _copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    for v in range(len(source)):
        for word in range(source.shape[1]):
            target[v, word] = source[v, word]
