"""Codes for no answer, and NA among other codes."""

import numpy as np
import pytest

from cmsl import load
from cmsl.model.rows import encode_evidence, encode_rows
from tests.data.support import get_load_error, load_dataset, load_rows, parse_hints

RNG = np.random.default_rng(0)
AGES, RATINGS = RNG.integers(18, 86, 300).tolist(), RNG.integers(1, 6, 300).tolist()
COUNTS = [0] * 110 + [1] * 110 + [2] * 55 + [3] * 20 + [4] * 5


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (AGES, [99] * 5),
        (AGES, [999]),
        (AGES, [998, 999, 999, -9, -9]),
        (AGES, [-1] * 3),
        (COUNTS, [-1] * 5),
        (COUNTS, [-9] * 3),
        (COUNTS, [-9, -1] * 5),
        ([0] * 50 + AGES, [-2, -1] * 3),
        ([0, 1, 1, 2, 2, *range(3, 11)] * 3, [-1] * 15),
        ([-2, -1, 0, 1, 2] * 50, [-9] * 4),
        (RATINGS, [9] * 8),
        (RATINGS, [8, 9] * 4),
        (RATINGS, [-9, -8, 99] * 2),
        (RNG.normal(0, 9, 300).tolist(), [-99.9, 999.9] * 2),
        (RNG.integers(20_000, 90_000, 300).tolist(), [999, 999_999] * 9),
        ([0, *RNG.lognormal(9, 1, 300).round()], [-9] * 4),
    ],
)
def test_codes_are_reported(values, codes):
    columns = {"x": [*values, *codes]}
    missing_hint, type_hint = parse_hints(get_load_error(columns))
    assert load_rows(columns, **missing_hint) == load_rows({"x": [*values, *[None] * len(codes)]})
    assert not load_dataset(columns, **type_hint).incomplete_mask.any()


@pytest.mark.parametrize(
    "values",
    [
        [*AGES, 99],
        [*range(100)] * 3 + [99] * 30,
        [-1, 0, 1] * 50,
        [-2, -1, 0, 1, 2] * 50,
        [-1, 0, 0, 0, 1, 1, 2] * 50,
        [*range(-3, 4)] * 50,
        [*COUNTS, -1],
        [-1] * 10 + [0] * 60 + [1] * 120 + [2] * 90 + [3] * 30 + [4] * 4,
        [1, 3, 9] * 50,
        [3, 4, 5, 6, 8] * 50,
        [9, 20, 21, 22, 23] * 50,
        [299, 399, 499, 999] * 50,
        [0] * 200 + AGES,
        np.clip(RNG.normal(size=300), -1, 1),
    ],
)
def test_plausible_extremes_are_values(values):
    assert not load_dataset({"x": values}).incomplete_mask.any()


@pytest.mark.parametrize("method, arguments", [("integers", (0, 100)), ("normal", (0, 1)), ("normal", (4, 2))])
def test_wide_table_has_no_codes_by_chance(method, arguments):
    values = getattr(np.random.default_rng(1), method)(*arguments, size=(120, 600)).round()
    assert not load_dataset(values, score="bge").incomplete_mask.any()


def test_hint_keeps_stated_orders():
    columns = {"x": [*RATINGS, *[9] * 8], "size": ["low", "mid", "high", "low"] * 77}
    message = get_load_error(columns, ordinal={"size": ["low", "mid", "high"]})
    assert message.endswith("ordinal={'size': ['low', 'mid', 'high'], 'x': None}")


def test_code_is_a_level_under_a_categorical_score():
    assert load_dataset({"x": [*RATINGS, *[99] * 9]}, score="bdeu").arities == [6]


def test_hint_spares_columns_where_the_code_is_a_value():
    columns = {"age": [*AGES[:80], *[99] * 9], "pulse": [*RNG.integers(60, 120, 88), 99]}
    hint = parse_hints(get_load_error(columns))[0]
    instance = load(columns, **hint)
    assert (hint, load_rows(columns, **hint)[-1]) == ({"missing": ["age=99"]}, ["?", 99])
    variables = instance.score.data.variables
    assert np.isnan(encode_rows([[99, 99]], variables, instance.options).values).tolist() == [
        [1],
        [0],
    ]
    assert np.isnan(encode_evidence(variables[0], 99, instance.options))


def test_na_among_two_letter_codes_is_ambiguous():
    columns = {"area": ["EU", "NA", "AS"] * 2, "paid": ["yes", "NA", "no"] * 2}
    hints = parse_hints(get_load_error(columns))
    assert [load_rows(columns, **hint)[2] for hint in hints] == [["NA", "?"], ["?", "?"]]
    assert load_rows({"area": ["EU", "", "AS"]})[2] == ["?"]
