"""Small tables, and helpers that show what was loaded from them."""

import ast
import math
import re

import pytest

from cmsl import CmslError, InputError, load
from cmsl.structures.dataset import MISSING_CODE, MISSING_LABEL

HEADER = ["smoke", "grade", "town"]
ROWS = [
    ["yes", "1", "New York"],
    ["no", "2", "Oslo"],
    ["yes", "2", "Oslo"],
    ["no", "1", "New York"],
    ["no", "3", "Oslo"],
]


def format_lines(rows=(HEADER, *ROWS), delimiter=",", template="{}"):
    return "".join(delimiter.join(map(template.format, row)) + "\n" for row in rows)


def write_file(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load_dataset(source, **options):
    return load(source, **options).score.data


def load_rows(source, **options):
    """Return the header and the decoded rows of the dataset that `source` loads as."""
    dataset = load_dataset(source, **options)
    rows = [
        [_decode_value(levels, value) for levels, value in zip(dataset.levels, row, strict=True)]
        for row in zip(*dataset.columns, strict=True)
    ]
    return [list(dataset.names), *rows]


def _decode_value(levels, value):
    if not levels:
        return MISSING_LABEL if math.isnan(value) else float(value)
    return MISSING_LABEL if value == MISSING_CODE else levels[value]


def assert_loads_or_raises_cleanly(path, options):
    try:
        instance = load(path, **options)
        assert math.isfinite(instance.score.score_set((0,)))
    except CmslError as error:
        assert str(error) and "\n" not in str(error)


def parse_hints(message):
    """Return each keyword argument in `message`, in order."""
    matches = re.findall(r"(\w+)=(\[.*?\]|'.*?'|\w+)", message)
    return [{keyword: ast.literal_eval(value)} for keyword, value in matches]


def get_load_error(source, **options):
    with pytest.raises(InputError) as caught:
        load(source, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)
