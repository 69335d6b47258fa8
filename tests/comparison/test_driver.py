import gzip
import json
import os
import resource
import signal
import threading

import numpy as np
import pytest
from rich.cells import cell_len

import cmsl
from cmsl.comparison.cases import read_cases
from cmsl.comparison.driver import compare
from cmsl.comparison.outcome import Comparison
from cmsl.comparison.row import Row
from cmsl.comparison.run_log import open_run_log
from cmsl.comparison.variants import parse_variants
from cmsl.data.generators import generate
from cmsl.data.snapshot import save_snapshot
from cmsl.scores.function import FunctionScore
from tests.analysis.enumerated import add_sampling_weights, build_ranked_instance
from tests.support import invoke_cli, make_names, run_cli


@pytest.fixture
def directory(tmp_path):
    generate("chordal", 6, rows=200).save(tmp_path / "data.csv")
    generate("random", 5).save(tmp_path / "table.score")
    return tmp_path


def list_executed_runs(*arguments, **keywords):
    runs = []
    compare(*arguments, **keywords, on_row=lambda row, *_: runs.append((row.instance, row.n)))
    return runs


@pytest.mark.usefixtures("shared_fork_server")
def test_command_prints_table_logs_rows_and_plots(directory):
    (directory / "broken\x1b.score").write_text("3 3\n0\n")
    log = directory / "log.jsonl"
    options = ["--backends", "dp,brute+bounds", "--first", "4-6", "-j", "2", "--memory-limit", "1GB"]
    process = invoke_cli(
        "compare", directory, *options, "-o", log, "--plot", directory / "figures", "--max-clique-size", 3
    )
    assert process.returncode == 0, process.stderr
    assert (
        "dp: 5 of 6 proven" in process.stdout and "No disagreement" in process.stdout and "\x1b" not in process.stdout
    )
    assert len(list((directory / "figures").glob("*.png"))) == 7

    rows = {(row["instance"], row["n"], row["variant"]): row for row in map(json.loads, log.read_text().splitlines())}
    assert len(rows) == 12 and "truncated" in rows["broken\x1b.score", 0, "dp"]["message"]
    row = rows["data.csv", 4, "dp"]
    expected = cmsl.solve(cmsl.load(directory / "data.csv", max_clique_size=3).select([0, 1, 2, 3]))
    assert row["score"] == expected.score and f"{expected.score:.6f}" in process.stdout
    assert (row["format_version"], row["settings"]["presolve"], row["settings"]["memory_limit"]) == (1, "none", 1e9)
    assert row["versions"]["numpy"] == np.__version__ and row["machine"]["cores"] >= 1
    assert {"ortools", "python-sat", "clingo", "z3-solver"} <= row["versions"].keys()
    assert rows["data.csv", 4, "brute+bounds"]["settings"]["presolve"] == "bounds"


@pytest.mark.usefixtures("shared_fork_server")
def test_rerun_executes_only_missing_or_changed_runs(directory):
    log = directory / "log.jsonl"
    first = compare(directory, "dp", output=log)
    assert compare(directory, "dp", output=log, on_row=pytest.fail).rows == first.rows

    log.write_bytes(log.read_bytes()[:-20])  # as a killed writer leaves it
    assert list_executed_runs(directory, "dp", output=log) == [("table.score", 5)]
    generate("chordal", 6, rows=200, seed=1).save(directory / "data.csv")
    assert list_executed_runs(directory, "dp", output=log) == [("data.csv", 6)]
    assert len([json.loads(line) for line in log.read_text().splitlines()]) == 3


@pytest.mark.usefixtures("shared_fork_server")
def test_options_and_limits_change_run_key(directory):
    log, source = directory / "log.jsonl", directory / "data.csv"
    changes = [{}, {"ess": 2}, {"time_limit": 9}, {"memory_limit": 2e9}]
    assert all(list_executed_runs(source, "dp", output=log, **change) for change in changes)


@pytest.mark.usefixtures("shared_fork_server")
def test_run_key_is_independent_of_hash_seed(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c,d\n" + "yes,yes,yes,yes\nYes,Yes,Yes,Yes\nno,no,no,no\n" * 5)
    command = "compare", tmp_path, "--backends", "dp", "--similar-labels", "merge", "-o", tmp_path / "log"
    assert "Resuming" not in invoke_cli(*command).stderr
    for seed in "12":
        assert "Resuming: 1 of 1" in run_cli(*command, env=os.environ | {"PYTHONHASHSEED": seed}).stderr


@pytest.mark.usefixtures("shared_fork_server")
def test_resumed_rows_are_verified_again(directory):
    log = directory / "log.jsonl"
    compare(directory / "data.csv", "dp", output=log)
    log.write_text(json.dumps(json.loads(log.read_text()) | {"edges": []}) + "\n")
    assert not compare(directory / "data.csv", "dp", output=log, shrink_time=0).agreed


@pytest.mark.parametrize(
    "content", ["a,b\n1,2\n", "notes", '{"format": "cmsl-compare", "format_version": 2}\n', "[]\n"]
)
def test_foreign_file_is_rejected_and_unchanged(tmp_path, content):
    (tmp_path / "log").write_text(content)
    with pytest.raises(cmsl.InputError), open_run_log(tmp_path / "log"):
        pass
    assert (tmp_path / "log").read_text() == content


def test_log_is_locked_exclusively(tmp_path):
    log = tmp_path / "log"
    with open_run_log(log), pytest.raises(cmsl.InputError, match="another comparison"), open_run_log(log):
        pass


def test_full_disk_leaves_complete_lines_and_prints_rows(directory):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 100,) * 2)

    log = directory / "log.jsonl"
    with open_run_log(log) as run_log:
        run_log.append_row(Row("crash", "padding " * 1000))
    before = log.read_bytes()
    process = run_cli("compare", directory, "--backends", "dp", "-o", log, preexec_fn=limit_file_size)
    assert (process.returncode, log.read_bytes()) == (1, before)
    assert "optimal" in process.stdout and "error:" in process.stderr and "Traceback" not in process.stderr


@pytest.mark.usefixtures("shared_fork_server")
def test_compare_accepts_python_scores_and_backends():
    instance = cmsl.Instance(make_names(4), FunctionScore(make_names(4), lambda group: len(group) ** 2))
    comparison = compare({"squares": instance}, {"idle": cmsl.Backend(lambda search: None, ""), "exact": "dp"})
    actual = [(row.instance, row.variant, row.status, row.score) for row in comparison.rows]
    assert actual == [("squares", "idle", "feasible", 10), ("squares", "exact", "optimal", 16)]


def test_unpicklable_or_unlabelled_backend_is_rejected():
    backend = cmsl.Backend(threading.Lock().acquire, "holds a lock")
    for backends, expected_message in (({"mine": backend}, "cannot be sent"), ([backend], "needs a label")):
        with pytest.raises(cmsl.InputError, match=expected_message):
            parse_variants(backends)


def test_files_with_equal_names_are_named_by_path(directory):
    (directory / "other").mkdir()
    generate("bayes", 3).save(directory / "other" / "data.csv")
    cases = read_cases([directory, directory / "other", directory / "table.score"], None, {})
    assert [case.name for case in cases] == [
        str(directory / "data.csv"),
        "table.score",
        str(directory / "other/data.csv"),
    ]


def test_named_path_is_read_with_its_true_graph_or_as_a_snapshot(directory):
    snapshot_path = save_snapshot(cmsl.load(directory / "data.csv"), directory, "a", "")
    table, snapshot = read_cases({"table": str(directory / "data.csv"), "snapshot": str(snapshot_path)}, None, {})
    assert table.true_edges and (snapshot.error, snapshot.n) == ("", 6)


def test_invalid_truth_file_is_rejected(directory):
    (directory / "data.truth.json").write_text('{"variables": 6, "edges": []}')
    with pytest.raises(cmsl.InputError, match=r"data\.truth\.json"):
        read_cases(directory / "data.csv", None, {})


def test_first_accepts_numpy_integers(directory):
    for first in (np.int64(4), np.arange(4, 5)):
        assert json.dumps([case.n for case in read_cases(directory, first, {})]) == "[4, 4]"


def test_variant_has_no_presolve_by_default():
    variants = parse_variants("bnb, bnb+bounds:tight_bound=false")
    assert [(entry.presolve, entry.backend_options) for entry in variants.values()] == [
        ("none", {}),
        ("bounds", {"tight_bound": False}),
    ]
    assert {"brute", "dp", "bnb"} <= parse_variants(None).keys()


@pytest.mark.parametrize(
    "arguments",
    [
        *({"backends": text} for text in ("nothing", "dp+magic", "dp+", "dp:depth=1", "dp:depth", [])),
        *({"time_limit": 0}, {"memory_limit": 4}, {"jobs": 0}, {"threads": 0}, {"first": 0}, {"ess": -1}),
        *({"sources": "absent.csv"}, {"sources": []}, {"jobs": 2, "scheduler": "unused"}, {"shrink_time": -1}),
    ],
    ids=str,
)
def test_invalid_argument_is_rejected_before_any_run(directory, arguments):
    with pytest.raises(cmsl.InputError) as error:
        compare(**{"sources": directory / "data.csv", "backends": "dp", "output": directory / "log", **arguments})
    assert not (directory / "log").exists() and "--" not in str(error.value)


@pytest.mark.parametrize("option", [("--first", "9-3"), ("--memory-limit", "4")])
def test_invalid_size_error_is_one_line(directory, option):
    process = invoke_cli("compare", directory, *option)
    assert (
        process.returncode == 1 and process.stderr.startswith(f"error: {option[0]}") and process.stderr.count("\n") == 1
    )


def test_table_escapes_names_without_truncating(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    names = ["[bold]a[/red] :smile:", "表 " * 100 + "end", "two\nlines\x1b[2J"]
    rows = [Row("crash", "[/x]", instance=name, n=10**index, variant="dp") for index, name in enumerate(names)]
    _, *lines = str(Comparison(rows, [])).split("\n\n")[0].split("\n")
    assert [line.split("  ")[0] for line in lines] == [*names[:2], r"two\nlines\x1b[2J"]
    assert len(set(map(cell_len, lines))) == 1 and all(line.endswith("-  [/x]") for line in lines)


@pytest.mark.usefixtures("shared_fork_server")
def test_table_with_missing_values_is_unsupported(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\nx,y\nz,\nx,w\nz,y\n")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"a,b\nx,y\nz,w\nx,w\nz,y\n"))
    incomplete, complete = compare(tmp_path, ["brute"]).rows
    assert (incomplete.status, complete.status) == ("unsupported", "optimal")
    assert "missing_as='level'" in incomplete.message and "score='rank-bic'" in incomplete.message
    assert not any(case.error for case in read_cases(tmp_path, None, {"missing_as": "level"}))


@pytest.mark.usefixtures("shared_fork_server")
def test_rank_score_compares_and_resumes_with_missing_values(tmp_path):
    dataset, log = add_sampling_weights(build_ranked_instance(0.3, 200).score.data), tmp_path / "log.jsonl"
    comparison = compare(dataset, ["dp", "brute"], first=[4, 5], output=log)
    assert comparison.agreed and [row.status for row in comparison.rows] == ["optimal"] * 4
    assert comparison.rows[0].score == pytest.approx(cmsl.solve(dataset, columns=dataset.names[:4]).score)
    assert comparison.rows[0].settings["options"]["score"] == "rank-bic"
    assert compare(dataset, ["dp", "brute"], first=[4, 5], output=log).rows == comparison.rows


@pytest.mark.usefixtures("shared_fork_server")
def test_resumed_log_keeps_rows_of_an_earlier_default_score_apart(tmp_path, caplog):
    dataset, log = build_ranked_instance().score.data, tmp_path / "log.jsonl"
    compare(dataset, "dp", score="cg-bge", output=log)
    record = json.loads(log.read_text())
    log.write_text(old_line := json.dumps(record | {"settings": record["settings"] | {"options": {}}}) + "\n")
    with caplog.at_level("INFO", "cmsl"):
        comparison = compare(dataset, "dp", output=log)
    assert comparison.agreed and comparison.rows[0].score == pytest.approx(cmsl.solve(dataset).score)
    assert log.read_text().startswith(old_line) and "earlier release" in caplog.text


@pytest.mark.usefixtures("shared_fork_server")
def test_heuristic_reports_shortfall_and_distance():
    generated = cmsl.generate("chordal", 7, rows=3000, seed=2)
    idle = cmsl.Backend(lambda search: None, summary="keeps the forest", exact=False)
    comparison = cmsl.compare({"generated": generated}, {"dp": "dp", "local": "local", "idle": idle})
    exact, local, forest = comparison.rows
    assert local.improvements[-1][1] == pytest.approx(exact.score) and len(forest.improvements) == 2
    assert forest.distance == len(set(generated.edges) ^ set(map(tuple, forest.edges))) > exact.distance
    assert "local: 0 of 1 proven, 1 feasible; the best known score on 1;" in str(comparison)
    assert f"on 0, and at worst {exact.score - forest.score:.4g} short" in str(comparison)
