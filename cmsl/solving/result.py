"""A verified result, and its file format."""

import json
import os
from dataclasses import MISSING, asdict, dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cmsl.data.migrations import build_header
from cmsl.data.records import read_graph, read_record, report_invalid_record
from cmsl.errors import InputError, VerificationError, uses_flag_syntax
from cmsl.instance import Instance
from cmsl.model.losses import EdgeLoss, EdgeSensitivity
from cmsl.model.strengths import Strength, read_strengths
from cmsl.runtime.files import write_text
from cmsl.solving.completion import Completion
from cmsl.solving.result_data import RankedGraph, ResultData
from cmsl.solving.result_schema import FORMAT, validate_result_fields
from cmsl.solving.summary import format_overview, format_status, format_summary
from cmsl.verifier import verify

if TYPE_CHECKING:
    from cmsl.data.keywords import Source
    from cmsl.model.base import Model
    from cmsl.solving.audit import AuditReport


@dataclass(frozen=True, repr=False)
class Result(ResultData):
    """`status` is "optimal" if `upper_bound` meets the verified `score`, and "feasible" otherwise.

    For a dataset with missing values, `score` refers to its `completion`, and there is no bound.
    """

    def __repr__(self) -> str:
        return format_overview(self)

    def __str__(self) -> str:
        return format_summary(self)

    def _format_title(self) -> str:
        return f"{format_status(self)}; score {self.score:.6f} ({self.score_name})"

    @cached_property
    def strengths(self) -> tuple[Strength, ...]:  # type: ignore[override]
        from cmsl.model.registry import compute_edge_strengths

        return compute_edge_strengths(self.instance.score, self.solution) if self.instance else self.stored_strengths

    def instance_for(self, data: Source) -> Instance:
        """Rebuild the solved instance from `data`, with this result's `options` and `completion`.

        >>> import cmsl
        >>> result = cmsl.solve(rows := {"a": list("xxxyyy?x"), "b": list("uuuvvvv?")})
        >>> cmsl.verify(result.instance_for(rows), result.edges) == result.score
        True
        """
        instance = self.load_instance(data)
        return self.completion.apply(instance) if self.completion else instance

    def check_certificate(self, path: str | os.PathLike[str], data: Source | None = None) -> AuditReport:
        """Raise a `VerificationError` unless the fields match the data and `path` proves the status or bound.

        A result that was loaded needs its `data`. The report is that of `cmsl verify`.
        """
        from cmsl.solving.audit import audit_record

        instance = self.load_instance(data)
        if data is None and self.options != instance.options:
            raise VerificationError(f"'options' is {self.options}, but the instance has {instance.options}")
        verify(instance, self.edges)  # strengths can be computed only for an allowed graph
        record = json.loads(json.dumps(self._to_record()))
        try:
            validate_result_fields(record)
        except ValueError as error:
            raise VerificationError(f"the result is invalid: {error}") from error
        return audit_record(instance, record, path)

    def load_instance(self, data: Source | None, hint: str = "pass its table as data") -> Instance:
        """Return the solved instance, or `data` loaded with `options`. `hint` ends the error if there is neither."""
        from cmsl.data.load import load

        if data is None and self.instance:
            return self.instance
        if data is None:
            raise InputError(f"a saved result holds only the graph; {hint}")
        instance = load(data, **self.options)
        for name in sorted(set(instance.names) ^ set(self.variables)):
            raise InputError(f"the table and the result must have the same variables, but one lacks {name!r}")
        return instance

    def fit(self, data: Source | None = None, *, smoothing: float | None = None) -> Model:
        """Fit the graph's parameters to the solved dataset, or to `data`.

        `data` is read with the result's options. `smoothing` replaces the score's own pseudo-count.

        >>> import cmsl
        >>> cmsl.solve({"coin": list("hhht")}).fit(smoothing=0).query("coin")["h"]
        0.75
        """
        from cmsl.model.fitting import fit_graph

        usage = "cmsl fit DATA --graph RESULT.json -o MODEL" if uses_flag_syntax() else "result.fit(data)"
        return fit_graph(self.load_instance(data, f"give its table too, as in {usage}"), self.edges, smoothing)

    def _get_model(self) -> Model:
        return self.fit()

    def _get_edge_losses(self) -> tuple[EdgeLoss, ...]:
        return self.firmness.present if self.firmness else ()

    def to_json(self) -> str:
        """Return the JSON that `save` writes, on one line."""
        return json.dumps(self._to_record(), allow_nan=False)

    def _to_record(self) -> dict[str, Any]:
        record = build_header(FORMAT)
        record |= {name: getattr(self, name) for name in (*_STORED_FIELDS, "gap", "variables", "edges", "cliques")}
        record |= {"separators": self.solution.separators, "junction_tree": self.solution.junction_tree}
        record |= {"read": self.read, "continuous": self.continuous}
        record["strengths"] = [entry.to_record() for entry in self.strengths]
        if self.top or self.top_proven:
            record |= {"top": [graph._asdict() for graph in self.top], "top_proven": self.top_proven}
        if self.firmness:
            record["firmness"] = self.firmness.to_record()
        if self.completion:
            record["completion"] = asdict(self.completion)
        return record

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result as JSON, for `Result.load` and the command line."""
        write_text(path, self.to_json() + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Result:
        """Read a saved result without verifying it. `cmsl.verify` checks it against the data."""
        return cls.from_record(read_record(path), path)

    @classmethod
    def from_record(cls, record: dict[str, Any], path: str | os.PathLike[str]) -> Result:
        with report_invalid_record(path, record, FORMAT):
            validate_result_fields(record)
            graph = read_graph(record)
            top = record.get("top", ())
            return cls(
                **{name: record[name] for name in _STORED_FIELDS},
                solution=graph,
                firmness=EdgeSensitivity.from_record(record["firmness"]) if record.get("firmness") else None,
                read=record.get("read", ""),
                continuous=tuple(record.get("continuous", ())),
                completion=Completion.from_record(record["completion"]) if record.get("completion") else None,
                top=tuple(RankedGraph(float(item["score"]), tuple(map(tuple, item["edges"]))) for item in top),
                top_proven=record.get("top_proven", False),
                stored_strengths=read_strengths(record, graph),
            )


_STORED_FIELDS = [entry.name for entry in fields(Result) if entry.default is MISSING and entry.name != "solution"]
