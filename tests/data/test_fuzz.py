"""A corrupt file loads or raises a one-line error. Set CMSL_FUZZ_CASES for a longer run."""

import csv
import io
import os
import random

import pytest

from cmsl import CmslError
from tests.data.support import assert_loads_or_raises_cleanly, format_lines, load_rows, write_file

CASE_COUNT = int(os.environ.get("CMSL_FUZZ_CASES", "200"))
SAMPLES = [
    ("a.csv", format_lines(template='"{}"')),
    ("a.txt", "Title\n\nx;y;w\n1,5;2;3\n2,5;1,25;1\n-4;NA;0\n7;3,5;2\n"),
    ("a.txt", '"a" "w"\n"1" "x y" 3\n"2" "z" 4\n'),
    ("a.dat", "# c\nA B C\n2 3 2\n0 1 0\n1 2 1\n"),
    ("a.dat", "0 1\n1 2\n0 0\n"),
    ("a.arff", "@relation r\n@attribute a {x,'y z'}\n@attribute w real\n@data\nx,1 % c\n'y z',?\n"),
    ("a.score", "2 2\n0\n-1.5\n-2\n-3\n"),
    ("a.score", "DMST\n2\nsubset_scores\ncolex_order 1\n0\n-1.5\n-2\n"),
    ("a.jkl", "2\nA 2\n-1.5 0\n-1 1 B\nB 2\n-2 0\n-1.5 1 A\n"),
]
FRAGMENTS = [
    *",;\t \n\r\"'\\%#{}?.-0129ex\xa0\x0b\x1c²٣",
    "\n\n",
    "nan",
    "inf",
    "1e308",
    "-1e308",
    "9" * 30,
    "@data\n",
    "Total",
]
OPTIONS = [
    {"header": False},
    {"header": True},
    {"arities": True},
    {"weights": "w"},
    {"bins": 2},
    {"score": "bge"},
    {"score": "gaussian-bic"},
    {"drop_missing": True},
    {"missing_as": "level"},
    {"continuous": "*"},
    {"read_as": "0.1"},
    {"drop_ragged": True},
    {"unique_names": True},
    {"similar_labels": "merge"},
    {"missing": ["1", "x"]},
    {"drop_rows": [1]},
    {"skip": 1},
    {"delimiter": "space"},
]


def corrupt_text(rng, text):
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(text))
        stop = start + rng.choice([0, 0, 1, 1, 3, 10, 1000])
        text = text[:start] + rng.choice(["", text[start:stop] * 2, *rng.sample(FRAGMENTS, 3)]) + text[stop:]
    return text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", range(len(SAMPLES)))
def test_corrupt_file_loads_or_raises_cleanly(tmp_path, sample):
    rng, (name, text) = random.Random(sample), SAMPLES[sample]
    for _ in range(CASE_COUNT):
        selected_options = [] if name.endswith(("score", "jkl")) else rng.sample(OPTIONS, rng.randint(0, 3))
        options = {key: value for option in selected_options for key, value in option.items()}
        assert_loads_or_raises_cleanly(write_file(tmp_path, corrupt_text(rng, text), name), options)


def test_csv_round_trips_or_raises(tmp_path):
    rng, loaded_count = random.Random(0), 0
    labels = ["yes", "no", "0", "1", "a b", "a,b", "a;b", 'say "a"', "it's", "x|y", "#1", "1,5", "é", "NA", "a\\b", "?"]
    for _ in range(CASE_COUNT):
        pools = [rng.sample(labels, rng.randint(1, 3)) for _ in range(rng.randint(2, 5))]
        header = rng.sample(["age", "my name", "x, y", "q;r", "#", "size (cm)", "b"], len(pools))
        rows = [header, *([rng.choice(pool) for pool in pools] for _ in range(rng.randint(1, 12)))]
        text = io.StringIO()
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(text, delimiter=rng.choice(",;\t"), quoting=quoting).writerows(rows)
        try:
            assert (
                load_rows(write_file(tmp_path, text.getvalue()), categorical="*", not_missing="NA", missing_as="level")
                == rows
            ), text.getvalue()
            loaded_count += 1
        except CmslError:
            pass
    assert loaded_count > 0.9 * CASE_COUNT
