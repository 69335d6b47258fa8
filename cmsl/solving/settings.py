"""The solver settings, which are independent of the instance."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from cmsl.errors import InputError, Unsupported, check_integer, format_option
from cmsl.instance import Instance
from cmsl.runtime.budget import Budget
from cmsl.runtime.deadline import Deadline
from cmsl.search.backend import Backend
from cmsl.solving.presolve import PRESOLVE_LEVELS
from cmsl.solving.registry import load_backend

MAX_THREADS = 1024


@dataclass(frozen=True)
class Settings:
    backend: str | Backend = "auto"
    presolve: str | None = None
    time_limit: float | None = None
    threads: int | None = None
    seed: int = 0
    backend_options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.presolve not in (None, *PRESOLVE_LEVELS):
            raise InputError(f"there is no presolve {self.presolve!r}; choose from {', '.join(PRESOLVE_LEVELS)}")
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and self.time_limit >= 0):
            raise InputError(f"{format_option('time_limit')} must be at least 0 seconds, not {self.time_limit!r}")
        if self.threads is not None:
            check_integer(format_option("threads"), self.threads, 1, MAX_THREADS)
        check_integer(format_option("seed"), self.seed, 0, 2**31 - 1)

    @property
    def backend_name(self) -> str:
        return self.backend if isinstance(self.backend, str) else "custom"

    def create_budget(self, start_time: float) -> Budget:
        """Return `threads` under a deadline that expires `time_limit` seconds after `start_time`."""
        return Budget(self.threads, Deadline(self.time_limit, start_time))

    def resolve_backend(self) -> Backend:
        """Load the backend, and validate `backend_options` against it."""
        backend = load_backend(self.backend) if isinstance(self.backend, str) else self.backend
        for name, value in self.backend_options.items():
            if name not in backend.options:
                choices = ", ".join(backend.options) or "none"
                raise InputError(f"backend {self.backend_name} has no option {name!r}; it has {choices}")
            default = backend.options[name]
            if isinstance(default, int | float) and not isinstance(value, Real):
                raise InputError(
                    f"option {name} of backend {self.backend_name} takes a value like {default}, not {value!r}"
                )
        return backend

    def resolve_backend_for(self, instance: Instance) -> Backend:
        """Like `resolve_backend`, but raise `Unsupported` if it is unavailable or `instance` is too large for it."""
        backend, name = self.resolve_backend(), self.backend_name
        if reason := backend.missing():
            raise Unsupported(f"backend {name} is unavailable: {reason}")
        is_mixed = instance.needs_strong_decomposability  # then the auxiliary vertex counts too
        if backend.max_variables and instance.n > (limit := backend.max_variables - is_mixed):
            raise Unsupported(f"backend {name} takes up to {limit}{' mixed' * is_mixed} variables, not {instance.n}")
        return backend


def parse_backend_options(texts: Iterable[str]) -> dict[str, Any]:
    """Parse backend options from `texts` such as "effort=10"."""
    options = {}
    for text in texts:
        name, _, value = text.partition("=")
        try:
            options[name] = json.loads(value)
        except ValueError:
            raise InputError(f"a backend option is NAME=true, NAME=false or NAME=NUMBER, not {text!r}") from None
    return options
