"""Edge strengths, as stored in results and models."""

import math
from dataclasses import dataclass
from typing import Any

from cmsl.structures.solution import Solution

CORRELATION, INFORMATION = "partial_correlation", "conditional_mutual_information"


@dataclass(frozen=True)
class Strength:
    """A signed `CORRELATION` given all other variables, or for a pair without a sign an `INFORMATION` in nats."""

    edge: tuple[str, str]
    measure: str
    value: float

    def to_record(self) -> dict[str, Any]:
        return {"edge": self.edge, self.measure: self.value}


def read_strengths(record: dict[str, Any], graph: Solution) -> tuple[Strength, ...]:
    """Return the strengths in `record`. They depend on the whole graph, so return () if its edges were edited."""
    items = [(item, CORRELATION if CORRELATION in item else INFORMATION) for item in record.get("strengths", ())]
    strengths = tuple(Strength((item["edge"][0], item["edge"][1]), key, float(item[key])) for item, key in items)
    if not all(math.isfinite(entry.value) for entry in strengths):
        raise ValueError("the strengths must be finite")
    return strengths if {entry.edge for entry in strengths} == set(graph.edges) else ()
