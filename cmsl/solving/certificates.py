"""Solve with methods whose steps `cmsl.checker` can check, and write those steps as a certificate."""

import io
import json
import math
import os
import sys
import tempfile
import zipfile
from dataclasses import replace

import numpy as np

from cmsl.errors import Unsupported, VerificationError
from cmsl.instance import Instance
from cmsl.runtime.files import replace_atomically
from cmsl.scores.incomplete import create_missing_value_error
from cmsl.scores.rank import RankBIC
from cmsl.search.context import SolveContext
from cmsl.search.proof import Proof
from cmsl.search.state import log
from cmsl.solving.audit import check_certificate
from cmsl.solving.pipeline import remove_constant_variables
from cmsl.solving.result import Result
from cmsl.solving.runner import solve_instance
from cmsl.solving.settings import Settings
from cmsl.verifier import get_tolerance

_BACKEND_TIME_FRACTION = 0.5  # of a time limit
_CHECKER_ERROR_RATIO = 64  # times 8 + √rows: an overestimate of the checker's margin / `rounding_error`


def solve_certified(instance: Instance, settings: Settings, context: SolveContext) -> Result:
    """Solve with `auto`, and log the witnesses of the bound in `context.proof`.

    Any other backend runs first, and provides the starting graph.
    """
    if instance.incomplete_dataset:
        raise create_missing_value_error("so there is no bound to certify")
    stopped = None
    if settings.backend != "auto":
        time_limit = settings.time_limit and _BACKEND_TIME_FRACTION * settings.time_limit
        backend_result = solve_instance(
            instance, replace(settings, time_limit=time_limit), replace(context, proof=None)
        )
        context = replace(context, hint=backend_result.edges)
        if backend_result.stopped == "interrupted":
            settings, stopped = replace(settings, time_limit=0), "interrupted"
    auto_settings = Settings(time_limit=settings.time_limit, threads=settings.threads, seed=settings.seed)
    result = solve_instance(instance, auto_settings, context)
    if context.proof and result.upper_bound is not None and not result.stopped:
        result = _widen_bound_for_rounding(result, context.proof)
    return replace(result, backend=settings.backend_name, stopped=stopped or result.stopped)


def _estimate_checker_margin(instance: Instance, proof: Proof) -> float:
    """Return an overestimate of the checker's margin for rounding, which is infinite if only a check can tell."""
    score, rounding_error = instance.score, proof.rounding_error
    row_count = len(score.data.weights) if instance.continuous and score.data else 0
    if isinstance(score, RankBIC):
        if score.data.incomplete_mask.any():
            return math.inf
        # Each dimension of a set adds an error of N ε times the root of its variance inflation.
        dimension = np.sort(np.diff(score.starts))[-instance.clique_limit :].sum()
        inflation = np.linalg.inv(score.covariance).diagonal().max(initial=1)
        rounding_error += instance.n * dimension * score.sample_count * sys.float_info.epsilon * math.sqrt(inflation)
        row_count = len(score.data.weights)
    return _CHECKER_ERROR_RATIO * (8 + math.sqrt(row_count)) * rounding_error


def _widen_bound_for_rounding(result: Result, proof: Proof) -> Result:
    """If float64 error is near the tolerance, run the checker, and raise the bound to one that it accepts."""
    from cmsl import checker

    instance, bound = result.instance, result.upper_bound
    assert instance is not None and bound is not None
    if _estimate_checker_margin(instance, proof) <= get_tolerance(result.score):
        return result
    try:
        with tempfile.TemporaryDirectory() as directory:
            write_certificate(path := os.path.join(directory, "certificate"), result, proof)
            check_certificate(instance, path, result.score, result.status, bound)
        return result
    except VerificationError as error:
        if isinstance(error, checker.RoundingError) and error.margin < math.inf:
            # The checker's scores may be too high by its margin, and it lowers the claim by that again.
            result = replace(result, status="feasible", upper_bound=bound + 2.2 * error.margin)
            note = (
                f"The certificate cannot prove optimality: float64 rounding can change a graph's score by "
                f"{error.margin:.3g} on this data, so upper_bound was raised."
            )
        else:
            note = f"The checker rejects this certificate: {error}."
    log.info(note)
    return replace(result, notes=[*result.notes, note])


def write_certificate(path: str | os.PathLike[str], result: Result, proof: Proof) -> None:
    """Write `proof` of the bound of `result` to `path`, as a ZIP archive."""
    from cmsl import checker

    assert result.instance is not None
    if result.upper_bound is None:
        raise Unsupported(f"the run ended with no bound, so there is nothing to write to {path}")
    with (
        replace_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):

        def store_array(array: np.ndarray) -> str:
            """Add `array` to the archive, and return the name that replaces it in the JSON."""
            name, content = str(len(archive.filelist)), io.BytesIO()
            np.save(content, array)
            archive.writestr(f"{name}.npy", content.getvalue())
            return name

        record = {
            "format": checker.FORMAT,
            "format_version": checker.FORMAT_VERSION,
            "for": checker.describe_problem(result.instance),
            "variables": remove_constant_variables(result.instance).names,
            "steps": proof.get_steps(),
        }
        archive.writestr("proof.json", json.dumps(record, default=store_array))
