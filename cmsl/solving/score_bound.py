"""The upper bound that a score declares, for a result that no solver has proven."""

import math

from cmsl.errors import VerificationError
from cmsl.instance import Instance
from cmsl.scores.base import BoundRequest
from cmsl.verifier import get_tolerance

_TIME_FRACTION = 0.05  # of a time limit
_MIN_TIME, _MAX_TIME = 0.1, 0.5
_RELATIVE_MARGIN = 1e-12  # of the terms that cancel in a score
_TOLERANCE_MARGIN = 4  # above 1, so that this bound alone never makes a result optimal


def tighten_upper_bound(
    bound: float | None, instance: Instance, score: float, time_limit: float | None
) -> float | None:
    """Return the lower of `bound` and that of `instance.score`, after checking it against the verified `score`."""
    # In a perfect ordering, the variable at each index has at most that many parents, and fewer than the clique limit.
    max_edge_count = sum(min(index, instance.clique_limit - 1) for index in range(instance.n))
    max_time = _MAX_TIME if time_limit is None else min(_MAX_TIME, max(_MIN_TIME, _TIME_FRACTION * time_limit))
    # A graph is credited with every reward. Negative weights and required and forbidden edges only lower the optimum.
    rewards = max_edge_count * max(0.0, -instance.edge_penalty)
    rewards += sum(max(0.0, weight) for weight in instance.edge_weights.values())
    new_bound = instance.score.compute_upper_bound(
        BoundRequest(max_edge_count, max(0.0, instance.edge_penalty), max_time)
    )
    new_bound += rewards + _RELATIVE_MARGIN * (instance.n * instance.score.magnitude + rewards)
    new_bound += _TOLERANCE_MARGIN * get_tolerance(score)
    if new_bound < score:
        raise VerificationError(f"the upper bound {new_bound!r} of the score is below the verified score {score!r}")
    return new_bound if new_bound < (math.inf if bound is None else bound) else bound
