"""Writes rows for people to label. No cell can become a formula, and each reads back unchanged."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cache_service.core.errors import InvalidInputError

SUFFIXES = (".jsonl", ".csv", ".tsv", ".xlsx")

_FORMULA = re.compile(r"^(?='*[=+\-@\t\r])")
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_MAX_CELL = 32_767

Rows = Sequence[Mapping[str, object]]


def json_lines(rows: Rows) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def render(rows: Rows, path: Path) -> bytes:
    """The content of `path`, in the format that its suffix names."""
    suffix = path.suffix.lower()
    if suffix == ".jsonl":
        return json_lines(rows)
    header = list(dict.fromkeys(["a", "b", "same", *(name for row in rows for name in row)]))
    grid: list[Sequence[object]] = [header, *([row.get(name) for name in header] for row in rows)]
    return _workbook(grid) if suffix == ".xlsx" else _delimited(grid, suffix)


def _delimited(grid: Sequence[Sequence[object]], suffix: str) -> bytes:
    text = io.StringIO()
    # All text is quoted: a spreadsheet that splits at semicolons could else start a cell mid-text.
    csv.writer(
        text, delimiter="\t" if suffix == ".tsv" else ",", quoting=csv.QUOTE_NONNUMERIC
    ).writerows(
        [_FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in row] for row in grid
    )
    # Without the byte-order mark, Excel garbles Chinese.
    return text.getvalue().encode("utf-8-sig")


def _workbook(grid: Sequence[Sequence[object]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment

    book = Workbook()
    sheet = book.worksheets[0]
    wrapped = Alignment(wrap_text=True, vertical="top")
    for number, row in enumerate(grid, 1):
        sheet.append([_cell_text(cell, number) if isinstance(cell, str) else cell for cell in row])
        for column, value in enumerate(row, 1):
            if isinstance(value, str):
                cell = sheet.cell(number, column)
                cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped
    sheet.column_dimensions["A"].width = sheet.column_dimensions["B"].width = 60
    sheet.freeze_panes = "A2"
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _cell_text(text: str, row: int) -> str:
    text = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(text) > _MAX_CELL:
        raise InvalidInputError(
            "--out", f"row {row} has more text than a cell holds ({_MAX_CELL:,}); use .jsonl"
        )
    return text
