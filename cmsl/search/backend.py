"""The protocol that every solver follows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cmsl.search.state import Search


@dataclass(frozen=True)
class Backend:
    """A solver, and the description that `cmsl backends` prints."""

    solve: Callable[[Search], None]
    """Calls `offer` and `bound`. It may raise `Unsupported`, and must not catch `SearchInterrupted`."""
    summary: str
    limits: str = "none"
    max_variables: int | None = None
    """Larger instances are rejected before any work. Constant columns do not count."""
    exact: bool = True
    """Whether it proves optimality given enough time. If not, its bounds are ignored."""
    presolve: str = "none"
    """The default presolve level."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Its options and their defaults. `search.options` holds the values in effect."""
    missing: Callable[[], str | None] = lambda: None
    """Returns the reason why it is unavailable in this installation, or None."""
