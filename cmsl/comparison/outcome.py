"""The result of a comparison."""

import os
from dataclasses import dataclass
from pathlib import Path

from cmsl.comparison.crosscheck import Disagreement
from cmsl.comparison.report import format_report
from cmsl.comparison.row import Row
from cmsl.comparison.run_log import FORMAT, serialize_row
from cmsl.data.migrations import build_header


@dataclass(frozen=True, repr=False)
class Comparison:
    """`rows` are in the order of the sources, then of n, then of the variants. It prints as a table."""

    rows: list[Row]
    disagreements: list[Disagreement]
    stopped: str | None = None
    """"interrupted" or an error message, if some runs did not finish."""

    @property
    def agreed(self) -> bool:
        return not self.disagreements

    def __repr__(self) -> str:
        return format_report(self.rows, self.disagreements, self.stopped)

    def to_record(self) -> dict[str, object]:
        """Return the object that `cmsl compare --json` prints."""
        disagreements = [
            {"instance": entry.instance, "n": entry.n, "faults": [fault._asdict() for fault in entry.faults]}
            | {"shrunk_n": entry.shrunk.n, "minimal": entry.minimal, "path": entry.path and str(entry.path)}
            for entry in self.disagreements
        ]
        header = build_header(f"{FORMAT}-summary") | {"stopped": self.stopped}
        return header | {"rows": list(map(serialize_row, self.rows)), "disagreements": disagreements}

    def plot(self, output_directory: str | os.PathLike[str], format: str = "png") -> list[Path]:
        """Write the figures that docs/compare.md lists to `output_directory`, and return their paths."""
        from cmsl.comparison.figures import save_figures

        return save_figures(self.rows, Path(output_directory), format)
