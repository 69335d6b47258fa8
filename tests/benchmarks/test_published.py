from xml.etree import ElementTree

import pytest

import cmsl
from cmsl.comparison.variants import parse_variants
from cmsl.methods import dp
from tests.benchmarks import published
from tests.comparison.conftest import open_shared_pool  # noqa: F401


def test_published_benchmark_skips_larger_prefixes_and_checks_optima(tmp_path, monkeypatch, capsys, request):
    """`dp` stands in for `auto` and `bnb` too, and reports a memout from 4 variables on."""
    compare = cmsl.compare

    def compare_with_dp(sources, backends, **keywords):
        def solve(search):
            search.budget.require(1e18 * (label == "dp" and search.n >= 4), "the test table")
            dp.solve(search)

        (label,) = backends
        return compare(sources, {label: cmsl.Backend(solve, "")}, **keywords)

    monkeypatch.setattr(cmsl, "compare", compare_with_dp)
    monkeypatch.setattr(published, "open_pool", request.getfixturevalue("open_shared_pool"))
    monkeypatch.setattr(published, "parse_variants", lambda _: parse_variants("auto,bnb,dp"))
    monkeypatch.setattr(published, "TABLE_3", [("heart", "UCI", {3: "41 3007", 4: ">3600 11179", 5: "1186 memout"})])
    cmsl.generate("chordal", 6, rows=50).save(tmp_path / "heart.csv")
    (tmp_path / "wine.dat").write_text("a b\n2 2\n0 1\n1 0\n")
    with pytest.raises(SystemExit, match="not the published optimum on wine"):
        published.benchmark_published([tmp_path], tmp_path / "output", 60)
    output = capsys.readouterr().out
    cells = [line.split(" | ") for line in output.splitlines() if line.startswith("| heart")]
    assert [row[-2] for row in cells[1:]] == ["memout", "skipped"] and cells[1][6].startswith(">")
    assert "`auto` | 4 of 4" in output and "`dp` | 2 of 4" in output
    assert ElementTree.parse(tmp_path / "output" / "cactus.svg").getroot().tag.endswith("svg")
