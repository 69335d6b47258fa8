"""Check every graph with the verifier, and every upper bound against every verified score."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from cmsl.comparison.row import Row
from cmsl.errors import VerificationError
from cmsl.instance import Instance
from cmsl.verifier import get_tolerance, verify


class Fault(NamedTuple):
    """A false claim by `culprit`. If it is a bound, `witness` is the variant whose graph exceeds it."""

    culprit: str
    witness: str | None
    message: str

    @property
    def variants(self) -> list[str]:
        """The variants that reproduce the fault."""
        return [self.culprit] if self.witness is None else [self.culprit, self.witness]


@dataclass(frozen=True)
class Disagreement:
    """The false claims on the first `n` variables of `instance`."""

    instance: str
    n: int
    faults: list[Fault]
    shrunk: Instance
    """An instance on which the first fault's culprit still makes a false claim."""
    minimal: bool = False
    """Whether shrinking finished."""
    path: Path | None = None


def verify_row(instance: Instance, row: Row) -> Row:
    """Return `row`, marked "invalid" if its graph or score fails on `instance`, or it is "optimal" with an open gap.

    The run has verified this already, but in a process where a backend could have corrupted any state.
    """
    if row.score is None or row.status == "invalid":
        return row
    try:
        score = verify(instance, row.edges or [])
    except VerificationError as error:
        return replace(row, status="invalid", message=str(error))
    if not abs(score - row.score) <= get_tolerance(score):
        return replace(row, status="invalid", message=f"its graph scores {score!r}, not {row.score!r}")
    if row.status == "optimal" and (row.gap is None or not row.gap <= get_tolerance(score)):
        return replace(row, status="invalid", message="it is marked optimal, but no bound meets its score")
    return row


def find_faults(rows: list[Row]) -> list[Fault]:
    """Return the false claims in `rows`, which are the verified rows of one instance."""
    faults = [Fault(row.variant, None, row.message) for row in rows if row.status == "invalid"]
    valid_rows = [row for row in rows if row.status != "invalid"]
    scores = {row.variant: row.score for row in valid_rows if row.score is not None}
    if not scores:
        return faults
    witness = max(scores, key=scores.__getitem__)
    best_score = scores[witness]
    for row in valid_rows:
        # A claimed optimum may be at most one tolerance below the true optimum, regardless of its bound.
        claim = row.score if row.status == "optimal" else row.upper_bound
        if claim is not None and best_score > claim + get_tolerance(claim) * (1 + 1e-3):
            kind = "optimum" if row.status == "optimal" else "upper bound"
            message = f"its {kind} {claim!r} is below {best_score!r}, the verified score of {witness}'s graph"
            faults.append(Fault(row.variant, witness, message))
    return faults
