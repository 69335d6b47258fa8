"""The record from which the imputation of missing values can be repeated."""

from dataclasses import dataclass
from typing import Any

from cmsl.instance import Instance
from cmsl.model.conditional_gaussian.completion import Edges, replay_em_iterations


@dataclass(frozen=True)
class Completion:
    """The missing values were imputed from `seed`, by one EM iteration under each of `graphs`.

    `upper_bound` and `proven` refer to the solve on the completed dataset.
    """

    seed: int
    graphs: tuple[Edges, ...]
    upper_bound: float | None
    proven: bool

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Completion:
        graphs = tuple(tuple((str(u), str(v)) for u, v in edges) for edges in record["graphs"])
        bound = None if record["upper_bound"] is None else float(record["upper_bound"])
        if (seed := int(record["seed"])) < 0:
            raise ValueError(f"seed must be >= 0, got {seed}")
        return cls(seed, graphs, bound, bool(record["proven"]))

    def apply(self, instance: Instance) -> Instance:
        """Return `instance` on the completed dataset, or unchanged if it has no missing values."""
        if instance.incomplete_dataset is None:
            return instance
        return instance.with_dataset(replay_em_iterations(instance.incomplete_dataset, self.seed, self.graphs))
