"""Read SPSS, Stata and SAS files. Value labels become levels, and user-missing values become nulls."""

import io
import math
import re
import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from cmsl.data.column import Column, RawTable, format_names, normalize_label
from cmsl.data.frames import read_frame
from cmsl.data.isolation import run_isolated
from cmsl.data.keywords import Scope
from cmsl.data.legacy import get_reading_rules
from cmsl.data.limits import MAX_ROWS, MAX_VALUES, check_memory, check_shape, report_unreadable
from cmsl.data.missing_codes import CODE_PATTERN, find_labelled_codes
from cmsl.data.options import Options
from cmsl.data.type_inference import MAX_LEVEL_COUNT, MAX_RATING_VALUES
from cmsl.errors import InputError
from cmsl.runtime.extras import import_extra
from cmsl.structures.dataset import MISSING_LABEL

PROGRAMS = {"sav": "SPSS", "por": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xpt": "SAS"}
_BYTES_PER_VALUE = 60  # as a Python object


def _format_instant(origin: str, unit_seconds: float, value: float) -> str:
    instant = np.datetime64(origin) + np.timedelta64(round(value * unit_seconds * 1e6), "us")
    return re.sub(r"(T00:00:00)?\.0+$", "", str(instant)).replace("T", " ")


def _format_period(template: str, period_count: int, value: float) -> str:
    years, period = divmod(math.floor(value), period_count)
    return template.format(1960 + years, period + 1)


_TIME_FORMATTERS: dict[str, Callable[[float], str | float]] = {
    r"SPSS ([AEJS]?DATE|YMDHMS|[QM]O?YR|WKYR)": partial(_format_instant, "1582-10-14", 1),
    r"SAS (DATETIME|DATEAMPM|MDYAMPM|DTDATE|(E|B|IS)8601D[TNZX])": partial(_format_instant, "1960-01-01", 1),
    r"SAS (DATE|WEEKDAT|WORDDAT|YEAR|\w*YY|\w+8601DA)": partial(_format_instant, "1960-01-01", 86400),
    r"Stata %-?t[cC]_?[Hh]": lambda milliseconds: milliseconds / 1000,
    r"Stata %-?t[cC]": partial(_format_instant, "1960-01-01", 1e-3),
    r"Stata %-?t?d": partial(_format_instant, "1960-01-01", 86400),
    r"Stata %-?tw": partial(_format_period, "{}W{:02}", 52),
    r"Stata %-?tm": partial(_format_period, "{}-{:02}", 12),
    r"Stata %-?tq": partial(_format_period, "{}Q{}", 4),
    r"Stata %-?th": partial(_format_period, "{}H{}", 2),
}
"""By program and display format. Durations stay numbers of seconds, which pyreadstat would wrap at 24 hours."""


def read_statistical(content: bytes, format: str, options: Options) -> RawTable:
    """Parse `content`, whose `format` is a key of `PROGRAMS`."""
    reader = getattr(import_extra("pyreadstat", "stats"), f"read_{format.replace('xpt', 'xport')}")
    kind, keywords, rules = f"{PROGRAMS[format]} file", options.to_keywords(Scope.ENCODING), get_reading_rules(options)
    if content.startswith(b"<stata_dta>") and b"</stata_dta>" not in content[-100:]:
        raise InputError("this is not a readable Stata file: it is truncated")
    parse_header = partial(reader, io.BytesIO(content), metadataonly=True, output_format="dict", **keywords)
    header = run_isolated(parse_header, kind, len(content), math.inf)[1]
    width = header.number_columns or 1
    row_count = header.number_rows or len(content) // (8 * width)  # some formats do not declare it
    check_shape(row_count, width)
    check_memory(row_count * (_BYTES_PER_VALUE * width + sum(header.variable_storage_width.values())))
    with report_unreadable(kind):
        values, metadata = reader(
            io.BytesIO(content),
            output_format="dict",
            disable_datetime_conversion=rules.converts_times,
            row_limit=min(MAX_ROWS, MAX_VALUES // width) + 1,
            **keywords | ({"user_missing": True} if format == "sav" else {}),
        )
        weight_name = _find_weight_name(content, format, metadata) if rules.uses_declared_weights else None
    value_labels = {name: dict(labels) for name, labels in metadata.variable_value_labels.items()}
    for name, ranges in metadata.missing_ranges.items():
        observed = {
            value for value in {*values[name], *value_labels.get(name, ())} if isinstance(value, int | float | str)
        }
        user_missing = {value for value in observed if any(bounds["lo"] <= value <= bounds["hi"] for bounds in ranges)}
        values[name] = [None if value in user_missing else value for value in values[name]]
        value_labels[name] = {key: text for key, text in value_labels.get(name, {}).items() if key not in user_missing}
    for name, display_format in metadata.original_variable_types.items() if rules.converts_times else ():
        patterns = [key for key in _TIME_FORMATTERS if re.match(key, f"{PROGRAMS[format]} {display_format}")]
        if patterns:
            with report_unreadable(kind):
                _format_times(values, value_labels, name, _TIME_FORMATTERS[patterns[0]])
    raw_table = read_frame(values, options)
    raw_table.columns = [
        replace(column, is_declared_weight=True)
        if name == weight_name
        else _apply_value_labels(column, values[name], value_labels.get(name, {}), metadata.variable_measure.get(name))
        for column, name in zip(raw_table.columns, values, strict=True)
    ]
    if not rules.detects_missing_codes:
        raw_table.columns = [replace(column, aliases=(), missing_codes=()) for column in raw_table.columns]
    if partly_labelled := [c.name for c in raw_table.columns if value_labels.get(c.name) and c.declared is None]:
        raw_table.notes.append(f"kept the values of {format_names(partly_labelled)}, of which only some have labels")
    return raw_table


def _find_weight_name(content: bytes, format: str, metadata: Any) -> str | None:
    """Return the variable of SPSS's WEIGHT BY, which pyreadstat does not expose. PSPP documents both formats."""
    if format == "por":
        match = re.search(rb"4[\dA-T]+/(?:5[\dA-T]+/)?6([1-8])/(.{8})", re.sub(rb"[\r\n]", b"", content[:2000]))
        return match[2][: int(match[1])].decode() if match else None
    if format != "sav":
        return None
    byte_order, offset, numeric_count = "<" if content[64] else ">", 176, 0
    for _ in range(*struct.unpack_from(f"{byte_order}i", content, 76)):  # a long string has several variable records
        _, width, has_label, missing_count, label_length = struct.unpack_from(f"{byte_order}4i16xi", content, offset)
        offset += 32 + has_label * (4 + 4 * math.ceil(label_length / 4)) + 8 * abs(missing_count)
        numeric_count += width == 0
    numeric_names = [name for name, kind in metadata.readstat_variable_types.items() if kind != "string"]
    return numeric_names[numeric_count - 1] if numeric_count else None


def _format_times(values: dict[str, list], labels: dict[str, dict], name: str, format_time: Callable) -> None:
    """Format column `name`, unless all its values have labels. A labelled code is not a time, but missing."""
    numbers = {value for value in values[name] if isinstance(value, int | float)}
    if numbers.difference(labels.get(name, ())):
        value_labels = labels.pop(name, {})
        codes = (value for value in numbers.intersection(value_labels) if CODE_PATTERN.fullmatch(f"{value:.15g}"))
        numbers = numbers.difference(codes, find_labelled_codes(numbers, value_labels))
        values[name] = list(
            map({number: format_time(number) for number in numbers if abs(number) < 1e14}.get, values[name])
        )


def _apply_value_labels(column: Column, values: list, labels: dict[Any, str], measure: str | None) -> Column:
    """Make `column` categorical if `measure` declares it so, or if `labels` covers all but a few of its `values`."""
    has_repeated_values = not column.has_more_values_than(min(MAX_LEVEL_COUNT, max(2, len(column) / 2)))
    is_nominal = measure in ("nominal", "ordinal") and has_repeated_values and not column.is_text
    if not labels and not is_nominal:
        return column
    # Stata's extended missing values, .a to .z, may have labels too.
    labels = {key: normalize_label(text) for key, text in labels.items() if column.is_text or not isinstance(key, str)}
    observed = set(values) - {None, ""}
    unlabelled = observed.difference(labels)
    codes = {value: re.sub(r"\.0$", "", str(value)) for value in sorted({*labels, *observed})}
    missing_codes = [] if column.is_text else find_labelled_codes(observed, labels)
    if not is_nominal and len(unlabelled) > max(MAX_RATING_VALUES, len(labels)):
        aliases = tuple((text, codes[value]) for value, text in labels.items())
        return replace(column, aliases=aliases, missing_codes=tuple(codes[value] for value in missing_codes))
    label_counts = Counter(labels.values())
    names = {}
    for value, code in codes.items():
        label = labels.get(value, MISSING_LABEL)
        names[value] = code if label == MISSING_LABEL else label
        if label != MISSING_LABEL and (label_counts[label] > 1 or (unlabelled and label.isdecimal() and label != code)):
            names[value] = f"{label} ({code})"
    orders: dict[str | None, Any] = {"ordinal": "ordinal", "nominal": None}
    return replace(
        column,
        values=pa.array(list(map(names.get, values)), pa.string()),
        declared=tuple(dict.fromkeys(names.values())),
        declared_order=orders.get(measure, None if column.is_text else "codes"),
        aliases=tuple((alias, names[value]) for value in labels for alias in (codes[value], labels[value])),
        missing_codes=tuple(names[value] for value in missing_codes),
    )
