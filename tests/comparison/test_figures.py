from dataclasses import replace
from xml.etree import ElementTree

import pytest

import cmsl
from cmsl.comparison.figures import draw_figures
from cmsl.comparison.outcome import Comparison
from cmsl.comparison.row import Row

SPECIAL_LABEL = r"_$\slow$/../<b>"


def build_row(variant, instance, n, status, run_time, megabytes=100):
    fields = {"variant": variant, "instance": instance, "n": n, "settings": {"time_limit": 60}}
    return Row(status, seconds=run_time, peak_memory=megabytes * 10**6, **fields)


ROWS = [
    build_row("fast", "a", 5, "optimal", 2),
    build_row("fast", "b", 5, "optimal", 1),
    build_row("fast", "a", 6, "optimal", 3),
    build_row(SPECIAL_LABEL, "a", 5, "optimal", 10, 300),
    build_row(SPECIAL_LABEL, "b", 5, "timeout", 61),
    build_row(SPECIAL_LABEL, "a", 6, "memout", 5),
    build_row("absent", "a", 5, "unsupported", 0),
]


def test_figures_plot_row_values():
    cactus, scatter, times, memory, _ = (axes for _, axes in draw_figures(ROWS))

    def get_lines(axes):
        return [line.get_xydata().tolist() for line in axes.lines[:2]]

    assert get_lines(cactus) == [[[1, 1], [2, 2], [3, 3]], [[1, 10]]]
    assert scatter.collections[0].get_offsets().tolist() == [[2, 10], [1, 60], [3, 60]]
    assert get_lines(times) == [[[5, 1.5], [6, 3]], [[5, 35], [6, 60]]]
    assert get_lines(memory) == [[[5, 100], [6, 100]], [[5, 200]]]
    assert len(cactus.get_legend().get_texts()) == 2


def test_minor_ticks_use_the_notation_of_major_ticks():
    _, cactus = next(draw_figures([replace(ROWS[0], seconds=0.25, settings={"time_limit": 1})]))
    assert "0.3" in {label.get_text() for label in cactus.get_yticklabels(minor=True)}


def test_labels_are_escaped_in_figures_and_file_names(tmp_path):
    paths = Comparison(ROWS, []).plot(tmp_path, "svg")
    assert sorted(paths) == sorted(tmp_path.iterdir()) and len(paths) == 5
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in paths)


@pytest.mark.filterwarnings("error")
def test_figures_accept_only_failed_runs(tmp_path):
    assert (
        len(Comparison([build_row("a", "a", 5, "memout", 1), build_row("b", "a", 5, "crash", 1)], []).plot(tmp_path))
        == 5
    )


def test_unknown_format_is_rejected(tmp_path):
    with pytest.raises(cmsl.InputError, match="one of svg, png, pdf"):
        Comparison(ROWS, []).plot(tmp_path, "bmp")
