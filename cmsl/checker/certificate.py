"""Read a certificate, match it to the instance, and check its steps with a margin for rounding."""

import hashlib
import json
import math
import os
from typing import Any

import numpy as np

from cmsl.checker.problem import RANK_SCORE, CheckerProblem
from cmsl.checker.steps import check_steps
from cmsl.checker.subproblem import Subproblem
from cmsl.errors import VerificationError
from cmsl.instance import Instance

FORMAT = "cmsl-certificate"
FORMAT_VERSION = 1
_RESERVED_FRACTION = 1 / 8
"""The fraction of the tolerance reserved for the scores' float64 error. A larger error needs a second pass."""


class RoundingError(VerificationError):
    """The check failed, and float64 may have changed a graph's score by `margin`."""

    def __init__(self, reason: str, margin: float, tolerance: float) -> None:
        super().__init__(
            f"{reason}; float64 rounding can change a graph's score by {margin:.3g} on this data, "
            f"and the tolerance is {tolerance:.3g}"
        )
        self.margin = margin


def describe_problem(instance: Instance) -> dict[str, Any]:
    """Return the fields that identify `instance`, which a certificate stores under the key "for"."""
    score, dataset, digest = instance.score, instance.score.data, hashlib.sha256()
    for array in (*dataset.columns, dataset.weights) if dataset else [getattr(score, "scores", np.zeros(0))]:
        digest.update(np.where(np.isnan(array), np.nan, array).astype("<f8").tobytes())  # one bit pattern for NaN
    fields = {name: getattr(score, name, None) for name in ("ess", "alpha_mu", "alpha_w")}
    fields |= {"variables": instance.names, "data": digest.hexdigest(), "score": score.name}
    fields |= {name: getattr(instance, name) for name in ("clique_limit", "required", "forbidden", "edge_penalty")}
    fields["draw_count"] = dataset.draw_count if dataset and dataset.draw_count > 1 else None
    fields["blocks"] = [item.block_type for item in dataset.variables] if dataset and score.name == RANK_SCORE else None
    return json.loads(json.dumps(fields | {"edge_weights": sorted(instance.edge_weights.items())}))


def check_certificate(instance: Instance, path: str | os.PathLike[str], claim: float, tolerance: float) -> None:
    """Raise a `VerificationError` unless the file `path` proves that no graph scores above `claim` + `tolerance`."""
    with open(path, "rb") as file, np.errstate(all="ignore"):  # `to_units` rejects non-finite values
        try:
            arrays = np.load(file, allow_pickle=False)
            proof = json.loads(arrays["proof.json"])
            if (proof["format"], proof["format_version"]) != (FORMAT, FORMAT_VERSION):
                raise VerificationError(f"{path} is not a certificate of format version {FORMAT_VERSION}")
            for field, value in describe_problem(instance).items():
                if proof["for"].get(field) != value:  # release 0.2 wrote no "draw_count" or "blocks"
                    raise VerificationError(f"the certificate is for another problem: it differs in {field!r}")
            _check_with_margin(instance, proof, arrays, claim, tolerance)
        except VerificationError, MemoryError:
            raise
        except Exception as error:  # the ZIP, NPY and JSON parsers raise many types, and each is a rejection
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            reason = " ".join(reason.split())[:200]
            raise VerificationError(f"the certificate {path} is damaged: {reason}") from error


def _check_with_margin(instance: Instance, proof: dict[str, Any], arrays: Any, claim: float, tolerance: float) -> None:
    """Lower the claim by a reserve, and repeat with a larger one if the scores' error bound exceeds it."""
    reserve = _RESERVED_FRACTION * tolerance
    while reserve < math.inf:
        problem = CheckerProblem(instance, proof["variables"], claim + tolerance - reserve, tolerance)
        node = Subproblem(problem.required, problem.weights, problem.forbidden, problem.claim)
        try:
            check_steps(problem, node, proof["steps"], arrays, "step ")
        except VerificationError as error:
            if problem.margin > _RESERVED_FRACTION * tolerance:
                raise RoundingError(str(error), problem.margin, tolerance) from error
            raise
        if problem.margin <= reserve:
            return
        reserve = 1.1 * problem.margin
    raise RoundingError("the columns are too close to collinear to check", math.inf, tolerance)
