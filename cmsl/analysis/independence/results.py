"""The results of independence tests."""

from dataclasses import asdict, dataclass
from typing import Any

from cmsl.runtime.text import escape_controls, format_table
from cmsl.structures.solution import Names

_MAX_SHOWN_TESTS = 20


@dataclass(frozen=True, repr=False)
class IndependenceTest:
    """One test. `statistic` is the deviance in the `cases` samples that have values for all its variables.

    The `method` of `p_value` is "rank" if a variable is continuous. Otherwise it is "chi-square" or, if the counts
    are too small for that, "permutation" or "extrapolated" from the permutations.
    """

    pair: tuple[str, str]
    given: Names
    cases: int
    statistic: float
    df: int
    p_value: float
    method: str
    chi_square_p_value: float

    def __repr__(self) -> str:
        lines = [
            f"Testing:  {self.hypothesis}",
            f"Cases:    {self.cases:,}",
            f"Deviance: {self.statistic:.6g} on {self.df:,} degrees of freedom",
            f"p-value:  {_format_p_value(self.p_value)} ({self.method})",
        ]
        if not self.df and self.p_value == 1:
            lines.append("These cases leave nothing to test, which is no evidence of independence.")
        elif self.df and self.method != "chi-square":
            lines[-1] += f"; chi-square would give {_format_p_value(self.chi_square_p_value)}"
        return "\n".join(map(escape_controls, lines))

    @property
    def hypothesis(self) -> str:
        return " _|_ ".join(self.pair) + f" | {', '.join(self.given)}" * bool(self.given)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `cmsl test --json` prints."""
        return asdict(self)


@dataclass(frozen=True, repr=False)
class GraphTest:
    """Of the `tested` independences that a graph implies, those `rejected` at the family-wise level `alpha`.

    `rejected` is sorted by p-value. `adjusted_p_values` are Holm's, in the same order.
    """

    tested: int
    alpha: float
    rejected: tuple[IndependenceTest, ...]
    adjusted_p_values: tuple[float, ...]

    def __repr__(self) -> str:
        heading = (
            f"The data reject {len(self.rejected):,} of the {self.tested:,} independences of pairs that the "
            f"graph implies, at {100 * self.alpha:g}% after Holm's correction."
        )
        rows = []
        for test, adjusted in zip(self.rejected[:_MAX_SHOWN_TESTS], self.adjusted_p_values, strict=False):
            p_values = _format_p_value(adjusted), _format_p_value(test.p_value)
            rows.append((*p_values, test.method, f"{test.statistic:.1f}", str(test.df), test.hypothesis))
        header = "adjusted", "p-value", "method", "deviance", "df", "independence"
        lines = format_table([header, *rows], (0, 1, 3, 4), indent=2) if rows else []
        if omitted_count := len(self.rejected) - len(rows):
            lines.append(f"  and {omitted_count:,} more")
        return "\n".join([heading, *lines])

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `cmsl test --json` prints."""
        pairs = zip(self.rejected, self.adjusted_p_values, strict=True)
        rejected = [test.to_dict() | {"adjusted_p_value": adjusted} for test, adjusted in pairs]
        return {"tested": self.tested, "alpha": self.alpha, "rejected": rejected}


def _format_p_value(p_value: float) -> str:
    return f"{p_value:.4g}" if p_value > 1e-300 else "<1e-300"
