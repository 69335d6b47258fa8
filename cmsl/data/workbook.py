"""Read a worksheet as rows of text. The subprocess that parses it imports this module, so it must not import Arrow."""

import io
import math
import re
import zipfile
from datetime import timedelta
from functools import partial
from typing import Any

from cmsl.data.isolation import run_isolated
from cmsl.data.limits import MAX_FILE_BYTES, check_limit, check_shape, report_unreadable
from cmsl.errors import InputError, format_option
from cmsl.runtime.extras import import_extra

_BASE_MEMORY_BYTES = 1_000_000_000
_MAX_EXPANSION = 50  # bytes of memory for each unpacked byte
_NOTES_SHEET_NAME = re.compile(r"(?i)read.?me|notes?|about|info|instructions|meta.?data|code.?book|(data.)?dictionary")


def read_worksheet(
    content: bytes, sheet: str | None, converts_times: bool, limits_expansion: bool
) -> tuple[list[list[str]], list[str]]:
    """Return the rows, and notes for the summary. `sheet` may be None if only one visible sheet has a table."""
    byte_count, is_ods = len(content), False
    if content.startswith(b"PK"):
        with report_unreadable("workbook"), zipfile.ZipFile(io.BytesIO(content)) as archive:
            byte_count = sum(entry.file_size for entry in archive.infolist())
            is_ods = "content.xml" in archive.namelist()
            if not is_ods and not any(name.startswith("xl/") for name in archive.namelist()):
                raise InputError("this is a zip archive of several files, not a workbook; unpack it")
    check_limit(byte_count, MAX_FILE_BYTES, "bytes unpacked")
    max_bytes = _BASE_MEMORY_BYTES + _MAX_EXPANSION * byte_count if limits_expansion else math.inf
    parse = partial(_parse_workbook, content, sheet, not is_ods, converts_times)
    return run_isolated(parse, "workbook", byte_count, max_bytes)


def _parse_workbook(
    content: bytes, sheet: str | None, has_merged_cells: bool, converts_times: bool
) -> tuple[list[list[str]], list[str]]:
    calamine = import_extra("python_calamine", "xlsx")
    workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    if sheet is not None and sheet not in workbook.sheet_names:
        raise InputError(f"there is no sheet {sheet!r}; the workbook has {workbook.sheet_names}")
    visible_names = [
        entry.name
        for entry in workbook.sheets_metadata
        if (entry.visible, entry.typ) == (calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet)
    ]
    names = [sheet] if sheet else visible_names
    worksheets = [workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells) for name in names]
    nonempty = [tab for tab in worksheets if tab.height]
    tables = [tab for tab in nonempty if tab.width > 1 and not _NOTES_SHEET_NAME.fullmatch(tab.name)] or nonempty
    if len(tables) > 1:
        raise InputError(
            f"the workbook has the sheets {[tab.name for tab in tables]}; "
            f"choose one, as in {format_option('sheet', tables[0].name)}"
        )
    if not tables:
        return [], []
    check_shape(tables[0].total_height, tables[0].total_width)
    rows = [[_format_cell(cell, converts_times) for cell in row] for row in tables[0].to_python(skip_empty_area=False)]
    for (top, left), (bottom, right) in tables[0].merged_cell_ranges if has_merged_cells else []:
        if left == right < len(rows[0]):  # a vertically merged cell is repeated in each of its rows
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows, [f"chose the sheet {tables[0].name!r}"] * (len(nonempty) > 1)


def _format_cell(cell: Any, converts_times: bool) -> str:
    cell = cell.total_seconds() if converts_times and isinstance(cell, timedelta) else cell
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
