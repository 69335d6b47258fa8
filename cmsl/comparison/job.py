"""The request for one run, and the conversion of its result or exception to a row."""

import math
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from cmsl.comparison.row import Row
from cmsl.errors import CmslError, InputError, InsufficientMemoryError, Unsupported, VerificationError, uses_flag_syntax
from cmsl.instance import Instance
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.solving.runner import solve_instance
from cmsl.solving.settings import Settings

_ALLOCATION_ERRORS = ("MemoryError", "bad_alloc", "Cannot allocate memory", "Unable to allocate")


@dataclass(frozen=True)
class Job:
    """`instance` is pickled, so that only the process that solves it has to build it."""

    variant: str
    settings: Settings
    instance: bytes
    memory_limit: float | None
    """In bytes. None selects the default of the machine that runs the job."""
    timeout: float = math.inf
    """Seconds, without compilation, after which the run is killed. The solver does not plan for it."""
    formats_flags: bool = field(default_factory=uses_flag_syntax)
    """Whether the run's messages format options as flags, as those of the submitting process do."""


def read_compile_time() -> float:
    """Return the seconds that Numba has spent compiling and loading kernels in this process."""
    return time.perf_counter() - read_work_clock()


def try_solve(instance: Instance, settings: Settings) -> Row:
    """Solve `instance` with `settings` in this process. Any exception becomes the status of the returned row."""
    try:
        result = solve_instance(instance, settings)
    except VerificationError as error:
        return Row("invalid", str(error))
    except (InsufficientMemoryError, MemoryError) as error:
        return Row("memout", str(error))
    except (Unsupported, InputError) as error:
        return Row("unsupported", str(error))
    except CmslError as error:
        return build_failure_row(str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return build_failure_row(f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})")
    return Row(
        "timeout" if result.stopped else result.status,
        score=result.score,
        upper_bound=result.upper_bound,
        edges=[list(edge) for edge in result.edges],
        seconds=result.seconds["score"] + result.seconds["search"],
        time_to_best=result.improvements[-1][0],
        improvements=result.improvements,
        counters={name: float(count) for name, count in result.counters.items()},
    )


def build_failure_row(message: str) -> Row:
    """Return a "crash" row, or "memout" if `message` reports a failed allocation, the only sign from native code."""
    return Row("memout" if any(text in message for text in _ALLOCATION_ERRORS) else "crash", message)
