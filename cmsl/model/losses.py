"""Edge sensitivity: the score lost by the best graph that differs from the reported one in a given edge."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from cmsl.runtime.text import format_table

_MIN_SHOWN_FREQUENCY = 0.2


@dataclass(frozen=True)
class EdgeLoss:
    """The true loss of `edge` lies between `at_least` and `loss`, where None means unbounded.

    `status` is that of the re-solve, "optimal" or "feasible"; "impossible" if the constraints allow no such graph; or
    "unsolved" if the run stopped before it found one.
    """

    edge: tuple[str, str]
    status: str
    loss: float | None = None
    at_least: float | None = None
    evidence_fraction: float = 1.0
    """The loss is the decrease in score times this. It is below 1 where missing values weaken the evidence."""

    @property
    def proven(self) -> bool:
        return self.status in ("optimal", "impossible")


@dataclass(frozen=True)
class Bootstrap:
    """For each edge, the fraction of the finished `replicates` whose best graph contains it, in descending order."""

    replicates: int
    proven: int
    frequencies: dict[tuple[str, str], float]
    requested: int | None = None
    """None in a file of release 0.2, whose `replicates` may include unfinished ones."""


@dataclass(frozen=True, repr=False)
class EdgeSensitivity:
    """The losses, in ascending order, of forbidding each `present` edge and of requiring each `absent` edge."""

    present: tuple[EdgeLoss, ...]
    absent: tuple[EdgeLoss, ...]
    absent_proven: bool
    """Whether it is proven that no unlisted absent edge has a smaller loss than a listed one."""
    stopped: str | None
    """"time limit", "interrupted" or an error message, if some solve did not finish."""
    solves: int
    bootstrap: Bootstrap | None = None

    def __repr__(self) -> str:
        lines = []
        if self.present:
            lines += ["", "Edges, with the score that the best graph without each one loses:"]
            lines += _format_losses(self.present)
        if self.absent:
            lines += ["", "Nearest absent edges, with the score that the best graph with each one loses:"]
            lines += _format_losses(self.absent)
            if self.absent_proven:
                lines.append("No other absent edge loses less.")
        if any(entry.evidence_fraction < 1 for entry in (*self.present, *self.absent)):
            lines += ["", "Tempered losses were multiplied as shown, because missing values weaken their evidence."]
        if not self.absent_proven:
            lines += ["", "Not proven: absent edges that are not listed may be nearer."]
        if self.bootstrap:
            lines += ["", *_format_bootstrap(self.bootstrap, {entry.edge for entry in self.present})]
        if self.stopped:
            lines.append(f"Not every solve finished ({self.stopped}).")
        return "\n".join(lines).lstrip()

    def to_record(self) -> dict[str, Any]:
        """Return the `firmness` object of a result file."""
        record = asdict(self)
        for item in (*record["present"], *record["absent"]):
            if item["evidence_fraction"] == 1:
                del item["evidence_fraction"]
        if bootstrap := record.pop("bootstrap"):
            frequencies = [{"edge": edge, "frequency": value} for edge, value in bootstrap["frequencies"].items()]
            record["bootstrap"] = {key: value for key, value in bootstrap.items() if value is not None}
            record["bootstrap"]["frequencies"] = frequencies
        return record

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> EdgeSensitivity:
        """Invert `to_record`."""

        def read_loss(
            edge: list[str], status: str, loss: Any, at_least: Any, evidence_fraction: float = 1.0
        ) -> EdgeLoss:
            first, second = edge
            if not 0 <= evidence_fraction <= 1:
                raise ValueError(f"'evidence_fraction' must be between 0 and 1, got {evidence_fraction}")
            loss, at_least = (None if bound is None else float(bound) for bound in (loss, at_least))
            return EdgeLoss((str(first), str(second)), status, loss, at_least, evidence_fraction)

        present, absent = (tuple(read_loss(**item) for item in record[key]) for key in ("present", "absent"))
        if bootstrap := record.get("bootstrap"):
            items = bootstrap["frequencies"]
            frequencies = {(item["edge"][0], item["edge"][1]): float(item["frequency"]) for item in items}
            bootstrap = Bootstrap(bootstrap["replicates"], bootstrap["proven"], frequencies, bootstrap.get("requested"))
        return cls(present, absent, record["absent_proven"], record["stopped"], record["solves"], bootstrap)


def _format_bootstrap(bootstrap: Bootstrap, edges: set[tuple[str, str]]) -> list[str]:
    summary = []
    if bootstrap.requested is not None:
        summary.append(f"Bootstrap: {bootstrap.replicates:,} of {bootstrap.requested:,} replicates finished.")
    if not bootstrap.replicates:
        return [*summary, "There are no edge frequencies."]
    frequencies = {edge: value for edge, value in bootstrap.frequencies.items() if value >= _MIN_SHOWN_FREQUENCY}
    frequencies |= {edge: bootstrap.frequencies.get(edge, 0.0) for edge in sorted(edges)}
    order = sorted(frequencies, key=lambda edge: -frequencies[edge])
    rows = [(f"{frequencies[edge]:.0%}", "*" * (edge in edges), " -- ".join(edge)) for edge in order]
    return [
        *summary,
        f"How often each edge is in the best graph of {bootstrap.replicates:,} resampled tables "
        f"({bootstrap.proven:,} of those graphs are proven):",
        *format_table([("share", "best", "edge"), *rows], [0], indent=2),
        f"Every other pair is in under {_MIN_SHOWN_FREQUENCY:.0%} of them.",
    ]


def _format_losses(entries: Iterable[EdgeLoss]) -> list[str]:
    rows = [("loss", "status", "edge")]
    for entry in entries:
        if entry.loss is None:
            text = "-"
        elif entry.proven:
            text = f"{entry.loss:.3f}"
        else:
            prefix = "at most" if entry.at_least is None else f"{entry.at_least:.3f} to"
            text = f"{prefix} {entry.loss:.3f}"
        tempering = f" (tempered by {entry.evidence_fraction:.2f})" * (entry.evidence_fraction < 1)
        rows.append((text, entry.status + tempering, " -- ".join(entry.edge)))
    return format_table(rows, [0], indent=2)
