"""Check a result against its data, and report which problem that was and what was not checked."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from cmsl.data.column import format_count, format_names
from cmsl.data.description import describe_dataset
from cmsl.data.keywords import Source
from cmsl.data.load import load
from cmsl.data.options import READING_OPTIONS
from cmsl.data.records import read_record
from cmsl.errors import InputError, VerificationError
from cmsl.instance import Instance
from cmsl.model.conditional_gaussian.completion import impute_under_graph
from cmsl.runtime.text import escape_controls, format_table
from cmsl.scores.rank import RankBIC
from cmsl.scores.registry import SCORES, get_score_keywords
from cmsl.solving.claims import GRAPH_CHECKS, INPUT_FIELDS, PROBLEM_CHECKS, UNCHECKED_REASONS, Claims, to_sets
from cmsl.solving.completion import Completion
from cmsl.solving.constraints import ZeroScore
from cmsl.solving.result_schema import FORMAT, RESULT_SCHEMA, validate_result_fields
from cmsl.verifier import get_tolerance, verify

_MAX_LISTED_NAMES = 12


@dataclass(frozen=True, repr=False)
class AuditReport:
    """The verified `score` on `problem`. `unchecked` maps each field that was not confirmed to the reason."""

    score: float
    remark: str
    problem: dict[str, Any]
    unchecked: dict[str, str]

    def __repr__(self) -> str:
        problem, fields_by_reason = self.problem, dict[str, list[str]]()
        for name, reason in self.unchecked.items():
            fields_by_reason.setdefault(reason, []).append(name)
        hyperparameters = (f"{name} {value:.12g}" for name, value in problem["hyperparameters"].items())
        names_by_block: dict[str, list[str]] = {}
        for name, block in problem["blocks"].items():
            names_by_block.setdefault(f"{block} blocks", []).append(name)
        problem_rows = {
            "data": problem["data"],
            "variables": format_names(problem["variables"], _MAX_LISTED_NAMES),
            "score": ", ".join([problem["score_name"], *hyperparameters]),
            **{label: format_names(names, _MAX_LISTED_NAMES) for label, names in names_by_block.items()},
            "estimated": problem["estimated"] or "",
            "clique limit": str(problem["max_clique_size"] or "none"),
            "graphs": "strongly decomposable" * problem["strongly_decomposable"],
            "required edges": _format_edges(problem["required"]),
            "forbidden edges": _format_edges(problem["forbidden"]),
            "edge penalty": f"{problem['edge_penalty']:.12g}",
            "weighted edges": _format_edges(problem["edge_weights"]) * bool(problem["edge_weights"]),
        }
        unchecked_lines = [
            escape_controls(f"  {', '.join(names)}: {reason}") for reason, names in fields_by_reason.items()
        ]
        lines = [
            "The graph is chordal and within the limits.",
            f"Score: {self.score:.6f}",
            *self.remark.splitlines(),
            "Problem:",
            *format_table((row for row in problem_rows.items() if row[1]), indent=2),
            *(["Not checked:", *unchecked_lines] if unchecked_lines else []),
        ]
        return "\n".join(lines)


def _format_edges(edges: Sequence[Sequence[Any]]) -> str:
    return format_names((f"{edge[0]} -- {edge[1]}" for edge in edges), _MAX_LISTED_NAMES) or "none"


def _describe_problem(instance: Instance) -> dict[str, Any]:
    score = instance.score
    keywords = get_score_keywords(score) if score.name in SCORES else {}
    data = instance.description or (
        describe_dataset(score.data) if score.data else format_count(instance.n, "variable")
    )
    is_ranked, estimated = isinstance(score, RankBIC), None
    ranked = score.data.variables if is_ranked and score.data else ()
    if instance.observed_dataset:
        estimated = "the missing cells, by draws under a graph; the score refers to the completed table"
    elif is_ranked and score.data and score.data.incomplete_mask.any():
        estimated = "the correlations, by EM from the observed cells; the score and any proof refer to that estimate"
    return {
        "data": data,
        "variables": instance.names,
        "score_name": score.name,
        "hyperparameters": {name: value for name, value in keywords.items() if name != "score"},
        "blocks": {variable.name: variable.block_type for variable in ranked},
        "orders": {variable.name: variable.levels for variable in ranked if variable.is_ordered and variable.levels},
        "estimated": estimated,
        "max_clique_size": instance.binding_clique_limit,
        "strongly_decomposable": instance.needs_strong_decomposability,
        "required": instance.required,
        "forbidden": instance.forbidden,
        "edge_penalty": instance.edge_penalty,
        "edge_weights": [(*edge, weight) for edge, weight in instance.edge_weights.items()],
    }


@contextmanager
def _report_invalid_fields(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise InputError(f"{path} has a field of the wrong kind: {error}") from error


def get_recorded_options(record: dict[str, Any], path: str | os.PathLike[str]) -> dict[str, Any]:
    with _report_invalid_fields(path):
        return dict(record.get("options", {}))


def check_graph_structure(instance: Instance, edges: Iterable[Sequence[str]]) -> None:
    """Raise a `VerificationError` unless `edges` suit the variables and types of `instance`, ignoring constraints."""
    verify(Instance(instance.names, ZeroScore(instance.score)), edges)


def load_recorded_instance(
    source: Source, record: dict[str, Any], path: str | os.PathLike[str], overrides: Mapping[str, Any]
) -> Instance:
    """Load `source` with the options of `record`, updated by `overrides`, and repeat its completion.

    If the record has no completion, missing values are imputed under its own graph.
    """
    with _report_invalid_fields(path):
        completion = Completion.from_record(record["completion"]) if record.get("completion") else None
    instance = load(source, **{**get_recorded_options(record, path), **overrides})
    if not (dataset := instance.incomplete_dataset):
        return instance
    graphs = completion.graphs if completion else [tuple(map(tuple, record["edges"]))]
    for edges in set(graphs):
        check_graph_structure(instance, edges)
    return completion.apply(instance) if completion else instance.with_dataset(impute_under_graph(dataset, graphs[0]))


def audit_file(
    source: Source,
    path: str | os.PathLike[str],
    overrides: Mapping[str, Any],
    certificate: str | os.PathLike[str] | None = None,
) -> AuditReport:
    """Check the file at `path` against `source`, read with the recorded options updated by `overrides`."""
    record = read_record(path)
    with _report_invalid_fields(path):
        validate_result_fields(_select_result_fields(record))
    options = get_recorded_options(record, path)
    changed_options = {name for name, value in overrides.items() if options.get(name) != value}
    instance = load_recorded_instance(source, record, path, overrides)
    return audit_record(instance, record, certificate, changed_options)


def _select_result_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `record` that have their meaning in a result. Models and posteriors have only some."""
    is_result = record.get("format", FORMAT) == FORMAT
    names = RESULT_SCHEMA if is_result else (*INPUT_FIELDS, *PROBLEM_CHECKS, "score")
    return {name: record[name] for name in names if name in record}


def audit_record(
    instance: Instance,
    record: dict[str, Any],
    certificate: str | os.PathLike[str] | None,
    changed_options: Iterable[str] = (),
) -> AuditReport:
    """Raise a `VerificationError` for a false claim in a record whose field types were validated.

    A claim that fails because of `changed_options` or edited edges is reported as unchecked instead.
    """
    fields = _select_result_fields(record)
    claims = Claims(fields, instance, score := verify(instance, fields["edges"]))
    score_matches = "score" in fields and abs(score - fields["score"]) <= get_tolerance(score)
    # If the score matches, options that affect only parsing have not changed the problem.
    is_other_problem = bool(set(changed_options).difference(READING_OPTIONS if score_matches else ()))
    clique_edges = to_sets(pair for clique in fields.get("cliques", ()) for pair in combinations(clique, 2))
    is_edited = clique_edges != to_sets(fields["edges"]) if "cliques" in fields else not score_matches

    unchecked, conclusion = {}, ""
    if certificate is None:
        unchecked = dict.fromkeys(("status", "upper_bound"), "optimality and the bound need a certificate")
    else:
        bound = check_certificate(instance, certificate, score, fields.get("status"), fields.get("upper_bound"))
        claim = "is better" if bound <= score else f"scores above {bound:.6f}"
        conclusion = f"The certificate shows that no graph {claim}, for the problem below."
        if bound > score:
            unchecked["status"] = "the certificate shows the bound, not optimality"
    unchecked |= {name: reason for name, reason in UNCHECKED_REASONS.items() if fields.get(name)}
    if fields.get("read") == instance.description:
        unchecked.pop("read", None)
    unchecked |= {name: "not compared with the data" for name in record if name not in fields}

    for name, check in (PROBLEM_CHECKS | GRAPH_CHECKS).items():
        try:
            if name in fields:
                check(claims)
        except VerificationError:
            if is_other_problem:
                unchecked[name] = "not true under the given options"
            elif is_edited and name in GRAPH_CHECKS:
                unchecked[name] = "not true of these edges"
            else:
                raise

    if "score" not in fields:
        remark = "That is on the table as this graph completes it." * bool(instance.observed_dataset)
    elif score_matches and not is_edited:
        remark = f"That matches the recorded score{' of the completed table' * bool(instance.observed_dataset)}."
    else:
        remark = f"That is {score - fields['score']:+.6f} from the recorded score, {fields['score']:.6f}. "
        if is_other_problem:
            remark += "The options differ from the recorded ones."
        else:
            remark += "The edges were edited, so the recorded status does not apply."
    return AuditReport(score, f"{remark}\n{conclusion}".strip(), _describe_problem(instance), unchecked)


def check_certificate(
    instance: Instance, path: str | os.PathLike[str], score: float, status: object, bound: float | None
) -> float:
    """Check the certificate at `path`, and return the proven bound: `bound` if `status` is "feasible", else `score`."""
    from cmsl import checker

    if status == "feasible" and bound is None:
        raise VerificationError("the result has no bound that a certificate could show")
    claim = bound if status == "feasible" and bound is not None else score
    checker.check_certificate(instance, path, claim, get_tolerance(claim))
    return claim
