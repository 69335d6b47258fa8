"""The `Posterior` result and its file format."""

import json
import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from cmsl.data.migrations import build_header
from cmsl.data.records import read_graph, read_record, report_invalid_record
from cmsl.errors import InputError
from cmsl.model.export import graph_plot, heat_map
from cmsl.model.export.edge_styles import EdgeStyles, style_by_probability
from cmsl.model.network import PlotMixin
from cmsl.runtime.files import replace_atomically, write_text
from cmsl.runtime.text import format_table
from cmsl.structures.solution import Names, Solution

FORMAT = "cmsl-posterior"
NamedEdges = tuple[tuple[str, str], ...]
_MIN_SHOWN_PROBABILITY = 0.05
_MAX_SHOWN_EDGES = 200
_MIN_VISIBLE_ERROR = 5e-5  # at four decimals


@dataclass(frozen=True)
class EdgeProbability:
    """`error` is the bound on the rounding of the scores, plus the standard error if the graphs were sampled.

    `disputed` is true if the chains disagree on `edge`.
    """

    edge: tuple[str, str]
    probability: float
    error: float = 0.0
    disputed: bool = False
    untempered: float | None = None
    """If `probability` was tempered for missing values: the total over the graphs, to which `error` refers."""

    def with_tempering(self, probability: float) -> EdgeProbability:
        is_changed = probability != self.probability
        return replace(self, probability=probability, untempered=self.probability) if is_changed else self


@dataclass(frozen=True, repr=False)
class Posterior(PlotMixin):
    """Edge probabilities, and the best graph found: `solution`, with its `score`, `status` and `best_probability`."""

    method: str
    """"exact" or "mcmc"."""
    log_evidence: float | None
    """ln Σ exp(score) over the allowed graphs; None if they were sampled."""
    edge_probabilities: tuple[EdgeProbability, ...]
    """In descending order. For a wide dataset, it omits the pairs that occur in no sampled graph."""
    solution: Solution
    score: float
    status: str
    best_probability: float
    score_name: str
    max_clique_size: int | None
    stopped: str | None
    seconds: float
    counters: dict[str, float]
    options: dict[str, Any]
    read: str
    continuous: Names
    graphs: tuple[NamedEdges, ...] = field(default=(), compare=False)
    """The `samples` graphs that were requested. `save` omits them."""

    @property
    def chains_agree(self) -> bool:
        return not any(entry.disputed for entry in self.edge_probabilities)

    def probability(self, first: str, second: str) -> float:
        """Return the probability of the edge between `first` and `second`."""
        for name in {first, second}.difference(self.variables):
            raise InputError(f"there is no variable {name!r}")
        return next((entry.probability for entry in self.edge_probabilities if {*entry.edge} == {first, second}), 0.0)

    def matrix(self) -> np.ndarray:
        """Return the symmetric matrix of edge probabilities, in the order of `variables`."""
        indices = {name: v for v, name in enumerate(self.variables)}
        matrix = np.zeros((len(indices), len(indices)))
        for entry in self.edge_probabilities:
            matrix[indices[entry.edge[0]], indices[entry.edge[1]]] = entry.probability
        return matrix + matrix.T

    def heat_map(self, path: str | os.PathLike[str]) -> None:
        """Draw `matrix()` to the .svg, .png or .pdf file `path`, with connected variables adjacent."""
        graph_plot.infer_plot_format(Path(path), "matplotlib")
        with replace_atomically(path) as temporary_path:
            heat_map.draw_heat_map(self.variables, self.matrix(), temporary_path)

    def _get_edge_styles(self) -> EdgeStyles:
        entries = (entry for entry in self.edge_probabilities if entry.probability >= _MIN_SHOWN_PROBABILITY)
        return style_by_probability({entry.edge: entry.probability for entry in entries})

    def _format_title(self) -> str:
        return f"Posterior ({self.method}); the best graph has the probability {self.best_probability:.3g}"

    def __repr__(self) -> str:
        is_sampled, best_edges = self.method == "mcmc", set(self.edges)
        proof = "proven best" if self.status == "optimal" else "not proven best"
        mass = f"{self.best_probability:.4g}" if self.best_probability or not is_sampled else "too small to sample"
        heading = [
            ("Read:", self.read),
            ("Method:", f"{self.method} ({self.seconds:.2f} s)"),
            ("Evidence:", "" if self.log_evidence is None else f"{self.log_evidence:.6f} (log, {self.score_name})"),
            ("Best graph:", f"{len(best_edges)} edges, score {self.score:.6f}, {proof}; its probability is {mass}"),
            ("Chains:", self._describe_convergence() if is_sampled else ""),
        ]
        cutoff = _MIN_SHOWN_PROBABILITY
        shown = [entry for entry in self.edge_probabilities if entry.probability >= cutoff or entry.edge in best_edges]
        shows_errors = is_sampled or any(entry.error >= _MIN_VISIBLE_ERROR for entry in shown)
        is_tempered = any(entry.untempered is not None for entry in self.edge_probabilities)
        rows = [("probability", *["untempered"] * is_tempered, "error" * shows_errors, "best", "edge")]
        for entry in shown[:_MAX_SHOWN_EDGES]:
            error = f"{entry.error:.4f}{' !' * entry.disputed}" * shows_errors
            untempered = "" if entry.untempered is None else f"{entry.untempered:.4f}"
            cells = *[untempered] * is_tempered, error, "*" * (entry.edge in best_edges), " -- ".join(entry.edge)
            rows.append((f"{entry.probability:.4f}", *cells))
        footer = f"Every other pair has a probability below {cutoff}."
        if len(shown) > _MAX_SHOWN_EDGES:
            footer = f"And {len(shown) - _MAX_SHOWN_EDGES:,} more."
        footer += "\nThe probabilities are tempered by the evidence that missing values leave each pair." * is_tempered
        return "\n".join([*format_table(row for row in heading if row[1]), "", *format_table(rows, [0]), "", footer])

    def _describe_convergence(self) -> str:
        if count := sum(entry.disputed for entry in self.edge_probabilities):
            return f"they DISAGREE on {count:,} edges, marked !, so do not trust those figures or their errors"
        max_error = max((entry.error for entry in self.edge_probabilities), default=0.0)
        return f"they agree; the largest standard error is {max_error:.4f}"

    def to_json(self) -> str:
        """Return the single line of JSON that `save` writes."""
        record = build_header(FORMAT)
        record |= {name: getattr(self, name) for name in (*_STORED_FIELDS, "chains_agree", "variables", "edges")}
        record["edge_probabilities"] = [
            {key: value for key, value in vars(entry).items() if value is not None} for entry in self.edge_probabilities
        ]
        return json.dumps(record, allow_nan=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the posterior to `path` as JSON, for `Posterior.load` and `cmsl plot`."""
        write_text(path, self.to_json() + "\n")

    def save_graphs(self, path: str | os.PathLike[str]) -> None:
        """Write each of `graphs` to `path` as one line of JSON."""
        write_text(path, "".join(json.dumps({"edges": edges}) + "\n" for edges in self.graphs))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Posterior:
        """Read the file that `save` wrote to `path`."""
        return cls.from_record(read_record(path), path)

    @classmethod
    def from_record(cls, record: dict[str, Any], path: str | os.PathLike[str]) -> Posterior:
        """Build a posterior from the parsed JSON `record`. Error messages name `path`."""
        with report_invalid_record(path, record, FORMAT):
            graph, entries = read_graph(record), []
            for item in record["edge_probabilities"]:
                (first, second), probability = item["edge"], item["probability"]
                if not {first, second} <= set(graph.variables) or not 0 <= probability <= 1:
                    raise ValueError(f"{item} must have an edge between its variables and a probability from 0 to 1")
                untempered = float(item["untempered"]) if "untempered" in item else None
                entries.append(
                    EdgeProbability((first, second), probability, float(item["error"]), item["disputed"], untempered)
                )
            values = {name: record[name] for name in _STORED_FIELDS}
            values["continuous"] = tuple(values["continuous"])
            return cls(edge_probabilities=tuple(entries), solution=graph, **values)


_STORED_FIELDS = [f.name for f in fields(Posterior) if f.name not in ("edge_probabilities", "solution", "graphs")]
