"""Numbers with a unit, a percent or currency sign, or groups of thousands, and limits such as <0.5."""

import numpy as np
import pytest

import cmsl
from cmsl.model.rows import encode_evidence, encode_rows
from tests.data.support import format_lines, get_load_error, load_dataset, load_rows, parse_hints, write_file

NUMBERS = [-12.5, 0.25, 3.75, 980.5, 1250.0, 1_234_567.25]
LEVELS = [f"{0.5 + row / 8}" for row in range(30)]


@pytest.mark.parametrize(
    "template",
    ["{}%", "{} %", "{} kg", "{}kg", "{} mg/dL", "{} °C", "${}", "{} €", "US$ {}", "${:,.2f}", "{:,}", "{:,} m²"],
)
def test_formatted_numbers_equal_plain_ones(tmp_path, template):
    texts = list(map(template.format, NUMBERS))
    expected = load_rows({"x": [*NUMBERS, None]})
    assert load_rows({"x": [*texts, "NA"]}) == expected
    assert (
        load_rows(write_file(tmp_path, format_lines([[text] for text in ["x", *texts, "?"]], template='"{}"')))
        == expected
    )
    german = [[text.translate(str.maketrans(".,", ",.")), "u"] for text in [*texts, "?"]]
    assert load_rows(write_file(tmp_path, format_lines(["xy", *german], ";")), columns="x") == expected


def test_negative_amounts_and_plurals():
    columns = {"x": ["($1,200.50)", "-$3", "$-4", "$2,000"], "y": ["1 day", "2 days", "0", "1.5 days"]}
    assert load_rows(columns, continuous="*")[1:] == [[-1200.5, 1], [-3, 2], [-4, 0], [2000, 1.5]]


def test_ambiguous_groups_are_rejected(tmp_path):
    path = write_file(tmp_path, 'x,price\n"1,250 kg","$1,250"\n980 kg,$980\n')
    hints = parse_hints(get_load_error(path, continuous="*"))
    assert [load_rows(path, continuous="*", **hint)[1] for hint in hints] == [[1.25, 1.25], [1250, 1250]]
    assert load_rows(path, continuous="*", columns="price")[1] == [1250]


@pytest.mark.parametrize("labels", [["5 mg", "10 mg", "100 mg"], ["<1", "1", "2", "10+"], ["9%", "10%", ">10%"]])
def test_few_values_keep_labels_in_numeric_order(labels):
    variable = load_dataset({"x": labels[::-1] * 20}).variables[0]
    assert (variable.levels, variable.is_ordered) == (tuple(labels), True)


@pytest.mark.parametrize(
    "labels",
    [["1", "2", "2a", "3"], ["1st", "2nd", "3rd"], ["<=50K", ">50K"], ["18-24", "25-64", "65+"], ["1/2", "3/2"]],
)
def test_codes_and_ranges_are_labels(labels):
    assert "units" not in cmsl.load({"x": labels * 20}).options


def test_other_units_and_words_are_reported():
    weights = [f"{60 + row} kg" for row in range(15)]
    assert "mixed with '150 lb'" in get_load_error({"x": [*weights, "150 lb"]})
    assert load_rows({"x": [*weights, "lost", "999 kg"]}, missing=["lost", 999])[-3:] == [[74], ["?"], ["?"]]


def test_limits_have_only_a_rank():
    columns = {"x": ["<0.5", "<0.5", ">9", *LEVELS]}
    values = load_dataset(columns).columns[0]
    assert values[0] == values[1] < values[3] == 0.5 and values.argmax() == 2
    for source in (columns, cmsl.load(columns)):
        assert "have a rank but no value" in get_load_error(source, score="bge")
    assert load_dataset(columns, score="bdeu", bins=3).columns[0][:3].tolist() == [0, 0, 2]
    assert "mixed with '<3'" in get_load_error({"x": ["<3", *LEVELS]})


def test_new_rows_use_recorded_notation():
    instance = cmsl.load({"x": ["<0.5 kg", *(f"{text} kg" for text in LEVELS)], "y": ["5%", "10%"] * 15 + ["5%"]})
    variables, options = instance.score.data.variables, instance.options
    values = encode_rows({"x": ["2 kg", "3", "<1 kg"], "y": ["10 %", "5", "5%"]}, variables, options).values
    assert values.tolist() == [[2, 3, np.nextafter(1, 0)], [1, 0, 0]]
    assert encode_evidence(variables[0], "2.5 kg", options) == 2.5
    with pytest.raises(cmsl.InputError, match="'2 lb'"):
        encode_rows({"x": ["2 lb"], "y": ["5%"]}, variables, options)


def test_imputation_keeps_observed_limits():
    model = cmsl.solve({"x": ["<0.5", *LEVELS]}, backend="brute").fit()
    observed, imputed = model.impute({"x": ["<0.5", None]})["x"]
    assert observed == "<0.5" and 0.5 < float(imputed) < 4
