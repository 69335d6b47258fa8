import numpy as np
import pytest

from cmsl import InputError, load
from cmsl.data.score_files import SCORE_FORMATS, save_scores
from cmsl.runtime.budget import Budget
from tests.data.support import get_load_error, write_file
from tests.support import create_random_instance

JKL = "2\nA 2\n-1.5 0\n-1 1 B\nB 2\n-2 0\n-1.5 1 A\n"


@pytest.mark.parametrize("format", SCORE_FORMATS)
@pytest.mark.parametrize(("n", "size"), [(1, 1), (5, 1), (6, 3), (5, 5), (70, 2)])
def test_round_trip(tmp_path, format, n, size):
    instance = create_random_instance(n, n, "random", size)
    save_scores(instance, tmp_path / "scores", format)
    reloaded = load(tmp_path / "scores")
    assert reloaded.clique_limit == size
    assert reloaded.names == (instance.names if format == "jkl" else tuple(map(str, range(n))))
    np.testing.assert_allclose(
        reloaded.score.scores, instance.score.compute_score_table(size, Budget()).values, 0, 1e-13 * (format == "jkl")
    )


@pytest.mark.parametrize(
    "text", [JKL, "2 2\n0\n-1.5\n-2\n-3\n", "DMST\n2\nsubset_scores\ncolex_order 2\n0\n-1.5\n-2\n-3.000000"]
)
def test_published_layouts_load(tmp_path, text):
    assert load(write_file(tmp_path, text, "scores")).score.scores.tolist() == [0, -1.5, -2, -3]


@pytest.mark.parametrize("format", SCORE_FORMATS)
def test_truncation_never_changes_scores(tmp_path, format):
    path = tmp_path / ("whole.jkl" if format == "jkl" else "whole.score")
    save_scores(create_random_instance(0, 3, "data"), path, format)
    content, scores = path.read_bytes(), load(path).score.scores
    for length in range(len(content)):
        try:
            truncated = load(write_file(tmp_path, content[:length], "cut" + path.suffix))
        except InputError:
            continue
        assert truncated.score.scores == pytest.approx(scores, abs=1e-6, rel=0)


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("a.score", "2 2\n0\n1\n", "truncated"),
        ("a.score", "1 1\n0\n1\n2\n", "too long"),
        ("a.score", "1 1\n0\nnan\n", "not a finite number"),
        ("a.score", "1 1\n0\n1,5\n", "line 3"),
        ("a.score", "60 60\n0\n", "268,435,456"),
        ("a.score", "999999999999 999999999999\n0\n", "10,000"),
        ("a.jkl", "1\nA 1152921504606846976\n0 0\n", "truncated"),
        ("a.jkl", JKL.replace("-2 0", "NaN 0"), "line 6"),
        ("a.jkl", JKL.replace("A 2", "A 1").replace("-1 1 B\n", ""), "pruned"),
        ("a.jkl", JKL.replace("-1 1 B", "-1.01 1 B"), "not score-equivalent"),
        ("a.jkl", JKL.replace("1 B", "1 A"), "line 4 repeats"),
        ("a.jkl", JKL.replace("1 B", "1 C"), "'C'"),
    ],
)
def test_invalid_score_file_is_rejected(tmp_path, name, text, expected_message):
    assert expected_message in get_load_error(write_file(tmp_path, text, name))


def test_score_file_options(tmp_path):
    path = write_file(tmp_path, JKL, "a.jkl")
    assert "ess does not apply to a score file" in get_load_error(path, ess=2)
    assert load(path, exclude=["A"]).score.score_set((0,)) == -2
    with pytest.raises(InputError, match="forbid"):
        save_scores(load(path, forbid=["A,B"]), tmp_path / "out")
    with pytest.raises(InputError, match="max_clique_size"):
        save_scores(create_random_instance(0, 40, "data"), tmp_path / "out")


def test_jkl_replaces_spaces_in_names(tmp_path):
    save_scores(load({"my mood": ["x", "y"], "b": ["x", "y"]}), tmp_path / "a.jkl", "jkl")
    assert load(tmp_path / "a.jkl").names == ("my_mood", "b")
    with pytest.raises(InputError, match="a_b"):
        save_scores(load({"a b": [0], "a_b": [0]}), tmp_path / "a.jkl", "jkl")
    assert load(tmp_path / "a.jkl").names == ("my_mood", "b")
