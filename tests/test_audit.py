"""`cmsl verify` and `Result.check_certificate` confirm each field of a result, or report it as unchecked."""

import json
import math
from dataclasses import fields, replace

import numpy as np
import pytest

import cmsl
from cmsl.solving.audit import audit_file
from cmsl.solving.claims import GRAPH_CHECKS, INPUT_FIELDS, PROBLEM_CHECKS, UNCHECKED_REASONS
from cmsl.solving.result import RankedGraph
from cmsl.solving.result_schema import RESULT_SCHEMA
from tests.test_version2 import FIXTURE_DIRECTORY, RESULT_TABLES, get_table_path, run_verify

OTHER_SCORE_NAME = {"score_name": "bic", "options": {"score": "bdeu"}}
CERTIFICATE = FIXTURE_DIRECTORY / "categorical.proof"


def read_fixture(name):
    return json.loads((FIXTURE_DIRECTORY / f"{name}.result.json").read_text())


RECORD, TOP = read_fixture("categorical"), read_fixture("top")["top"]
FIRMNESS, COMPLETION = read_fixture("edges")["firmness"], read_fixture("missing")["completion"]


@pytest.fixture
def audit_edit(tmp_path):
    def run_audit(edit, name="categorical", certificate=None, **overrides):
        (path := tmp_path / "edited.json").write_text(json.dumps(read_fixture(name) | edit))
        return audit_file(get_table_path(RESULT_TABLES[name]), path, overrides, certificate)

    return run_audit


def load_result(name):
    return cmsl.Result.load(FIXTURE_DIRECTORY / f"{name}.result.json")


def test_every_field_is_classified():
    result = replace(
        load_result("top"), firmness=load_result("edges").firmness, completion=load_result("missing").completion
    )
    assert json.loads(result.to_json()).keys() == RESULT_SCHEMA.keys()
    assert {*INPUT_FIELDS, *PROBLEM_CHECKS, *GRAPH_CHECKS, *UNCHECKED_REASONS} == RESULT_SCHEMA.keys()
    attributes = {field.name for field in fields(cmsl.Result)}
    assert attributes - RESULT_SCHEMA.keys() == {"solution", "instance", "stored_strengths"}


@pytest.mark.parametrize("certificate", [None, CERTIFICATE], ids=["plain", "certified"])
@pytest.mark.parametrize(
    ("edit", "expected_message"),
    [
        ({"max_clique_size": 2}, "'max_clique_size' is recorded as 2"),
        (OTHER_SCORE_NAME, "'score_name'"),
        ({"variables": [*RECORD["variables"], "extra"]}, "'variables' and the data differ in 'extra'"),
        ({"continuous": ["rain"]}, "'continuous'"),
        ({"score": RECORD["score"] + 1}, "not the recorded"),
        ({"upper_bound": RECORD["score"] + 1}, "marked optimal"),
        ({"upper_bound": RECORD["score"] - 1}, "above the recorded upper bound"),
        ({"gap": 1}, "'gap'"),
        ({"gap": None}, "'gap'"),
        ({"cliques": RECORD["edges"] * 2}, "'cliques'"),
        ({"junction_tree": []}, "running intersection"),
        ({"junction_tree": [[0, 99]]}, "'junction_tree'"),
        ({"separators": [[] for _ in RECORD["separators"]]}, "'separators'"),
        ({"strengths": RECORD["strengths"][1:]}, "'strengths'"),
        ({"strengths": [item | {"conditional_mutual_information": 9} for item in RECORD["strengths"]]}, "give"),
        ({"top": TOP[1:]}, "first graph of 'top'"),
        ({"top": [*TOP, TOP[1]]}, "twice"),
        ({"top": [TOP[0], TOP[3], TOP[1]]}, "graph 3 of 'top' scores above"),
        ({"top": [TOP[0], TOP[1] | {"score": 0}]}, "graph 2 of 'top' scores"),
        ({"top": [TOP[0], {"score": 0, "edges": [["rain", "snow"]]}]}, "not allowed"),
        ({"firmness": FIRMNESS | {"absent": FIRMNESS["present"]}}, "'firmness'"),
        ({"completion": COMPLETION}, "no missing values"),
    ],
)
def test_false_claim_is_rejected(audit_edit, edit, expected_message, certificate):
    with pytest.raises(cmsl.VerificationError, match=expected_message):
        audit_edit(edit, certificate=certificate)


@pytest.mark.parametrize(
    ("name", "edit", "expected_message"),
    [
        ("weighted", {"max_clique_size": None}, "recorded as null"),
        ("missing", {"status": "optimal", "upper_bound": COMPLETION["upper_bound"], "gap": 0}, "must be null"),
        ("missing", {"completion": COMPLETION | {"upper_bound": 0}}, "marked proven"),
    ],
)
def test_overstated_scope_is_rejected(audit_edit, name, edit, expected_message):
    with pytest.raises(cmsl.VerificationError, match=expected_message):
        audit_edit(edit, name)


@pytest.mark.parametrize("name", RESULT_SCHEMA)
def test_invalid_value_is_rejected(audit_edit, tmp_path, name):
    values = [math.nan, math.inf, [[math.nan]], {"key": math.nan}]
    values += {"status": ["proven", None], "score": ["1", True, 10**400], "top_proven": [1]}.get(name, [])
    for value in values:
        with pytest.raises(cmsl.InputError):
            audit_edit({name: value})
        if name != "options":  # which are parsed when the table is read
            with pytest.raises(cmsl.InputError):
                cmsl.Result.load(tmp_path / "edited.json")


def test_report_lists_unchecked_claims(audit_edit):
    edit = {"top": TOP, "top_proven": True, "firmness": FIRMNESS, "proven_clique_size": 2}
    edit |= {"read": "1,000,000 rows", "comment": "best of all"}
    run_log = {"backend", "presolve", "seconds", "improvements", "counters"}
    expected = edit.keys() - {"top"} | run_log
    assert audit_edit(edit, certificate=CERTIFICATE).unchecked.keys() == expected
    assert audit_edit(edit).unchecked.keys() == expected | {"status", "upper_bound"}
    assert "status, upper_bound: optimality and the bound need a certificate" in str(audit_edit({}))
    feasible = {"status": "feasible", "upper_bound": RECORD["score"] + 1, "gap": 1}
    assert audit_edit(feasible, certificate=CERTIFICATE).unchecked.keys() == run_log | {"status"}


def test_report_states_the_problem():
    table, path = get_table_path("weighted"), FIXTURE_DIRECTORY / "weighted.result.json"
    text = " ".join(str(audit_file(table, path, {})).split())
    for expected in (
        "data 60 rows (143 cases), 5 categorical variables",
        "score bdeu, ess 2 clique limit 3",
        "required edges 'group -- response' forbidden edges 'treated -- dose' edge penalty 0.5",
    ):
        assert expected in text
    assert run_verify(table, path)["problem"]["hyperparameters"] == {"ess": 2}


@pytest.mark.parametrize(
    ("edit", "differing_field"),
    [
        ({"blocks": {"size": "indicator"}}, "blocks"),
        ({"blocks": {"noise": "quadratic"}}, "blocks"),
        ({"orders": {"size": ["low", "high", "mid"]}}, "data"),
    ],
)
def test_edited_blocks_are_another_problem(tmp_path, edit, differing_field):
    """`noise` has no edge, so its block changes only the scores of other graphs."""
    weight, noise = np.random.default_rng(0).normal(size=(2, 90))
    table = {"size": np.array(["low", "mid", "high"])[np.digitize(weight, [-0.5, 0.5])], "weight": weight}
    table, path, proof = table | {"noise": noise}, tmp_path / "result.json", tmp_path / "proof"
    choices = {"blocks": dict.fromkeys(table, "linear"), "orders": {"size": ["low", "mid", "high"]}}
    result = cmsl.solve(table, certificate=proof, **choices)
    result.save(path)
    report = audit_file(table, path, {}, proof)
    assert report.problem["blocks"] == choices["blocks"] and report.problem["orders"] == {
        "size": ("low", "mid", "high")
    }
    assert "linear blocks 'size', 'weight', 'noise'" in " ".join(str(report).split())
    replace(result, options=result.options | {key: choices[key] | edit[key] for key in edit}).save(path)
    with pytest.raises(cmsl.VerificationError, match=f"differs in '{differing_field}'"):
        audit_file(table, path, {}, proof)
    if "noise" in edit.get("blocks", ()):
        report = audit_file(table, path, {})
        assert report.problem["blocks"]["noise"] == "quadratic" and {"read", "status"} <= report.unchecked.keys()
    else:
        with pytest.raises(cmsl.VerificationError, match="not the recorded"):
            audit_file(table, path, {})


def test_edited_edges_exempt_only_graph_claims(audit_edit):
    edit = {"edges": [["rain", "wet"]]}
    report = audit_edit(edit)
    assert "edges were edited" in report.remark
    assert {"score", "status", "cliques", "strengths"} <= report.unchecked.keys()
    with pytest.raises(cmsl.VerificationError, match="'score_name'"):
        audit_edit(edit | OTHER_SCORE_NAME)


def test_overrides_exempt_claims_only_if_problem_changes(audit_edit):
    report = audit_edit({}, score="bic")
    assert "options differ" in report.remark and report.problem["score_name"] == "bic"
    assert {"score", "score_name"} <= report.unchecked.keys()
    with pytest.raises(cmsl.VerificationError, match="'score_name'"):
        audit_edit(OTHER_SCORE_NAME, delimiter=",")


@pytest.mark.parametrize(
    "edit",
    [
        {"max_clique_size": 2},
        {"score_name": "bic"},
        {"score": 0.0},
        {"upper_bound": math.nan},
        {"status": "proven"},
        {"top": (RankedGraph(0.0, ()),)},
        {"options": {"ess": 2.0}},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_python_api_is_equally_strict(edit):
    loaded, table = load_result("categorical"), get_table_path("categorical")
    for result, data in ((loaded, table), (replace(loaded, instance=loaded.load_instance(table)), None)):
        assert "no graph is better" in result.check_certificate(CERTIFICATE, data).remark
        with pytest.raises(cmsl.VerificationError):
            replace(result, **edit).check_certificate(CERTIFICATE, data)


def test_stopped_run_without_bound_returns_graph_and_writes_no_certificate(tmp_path):
    def raise_interrupt(progress):
        raise KeyboardInterrupt

    def wait_for_stop(search):
        while True:
            search.budget.check()

    path, backend = tmp_path / "proof", cmsl.Backend(wait_for_stop, summary="")
    cases = {"time limit": {"time_limit": 0}, "interrupted": {"backend": backend, "progress": raise_interrupt}}
    for stopped, keywords in cases.items():
        result = cmsl.solve("example:zoo", certificate=path, **keywords)
        assert (result.stopped, result.upper_bound, path.exists()) == (stopped, None, False)
        assert "nothing was written" in result.notes[-1]
