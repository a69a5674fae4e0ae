"""Reads JSONL, CSV, TSV and xlsx files as people save them, into rows that know their line."""

import csv
import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from cache_service.core.errors import InvalidInputError

MAX_BYTES = 256 << 20
"""The most that a file may hold; for a workbook, once unpacked."""

_HEADER_WITHIN = 50
_SEPARATORS = "\t,;|"
_DEFUSED = re.compile(r"^'(?='*[=+\-@\t\r])")
"""The mark that our exports, like many other tools, put before what looks like a formula."""

_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')

_Lines = Sequence[tuple[int, Sequence[object]]]


class NoHeaderError(InvalidInputError):
    pass


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    """The file and line, for messages."""
    cells: Mapping[str, object]
    """By field. Blank cells are left out."""


@dataclass(frozen=True, slots=True)
class Columns:
    """The fields to read, each with the other names that its column goes by."""

    aliases: Mapping[str, str]
    required: Sequence[str]
    lenient: Sequence[str] = ()
    """The fields that take the first of several columns that could hold them."""

    def matches(self, names: Sequence[object]) -> dict[str, list[int]]:
        """The positions that could hold each field. Its own name outranks any alias."""
        folded = [fold(str(name)) for name in names]
        found = {
            field: [i for i, name in enumerate(folded) if name == field]
            or [i for i, name in enumerate(folded) if name in aliases.split()]
            for field, aliases in self.aliases.items()
        }
        return {field: positions for field, positions in found.items() if positions}

    def is_header(self, names: Sequence[object]) -> bool:
        return self.matches(names).keys() >= set(self.required)

    def locate(self, names: Sequence[object], where: str) -> dict[str, int]:
        found = self.matches(names)
        for field, positions in found.items():
            if len(positions) > 1 and field not in self.lenient:
                rivals = " and ".join(repr(names[i]) for i in positions)
                raise InvalidInputError(
                    where, f"{rivals} could each be the column {field!r}; give that name to one"
                )
        return {field: positions[0] for field, positions in found.items()}


@lru_cache(maxsize=1_024)
def fold(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def read_table(path: Path, columns: Columns, encoding: str) -> list[Row]:
    """Every row that is not empty. Raises InvalidInputError, naming the line where there is one."""
    _check_suffix(str(path))
    return parse_table(str(path), read_bytes(path), columns, encoding)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(str(path), f"cannot be read ({error.strerror})") from error
    _check_size(str(path), len(data))
    return data


def _check_suffix(name: str) -> str:
    suffix = Path(name).suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".parquet", ".gz", ".zip"):
        raise InvalidInputError(name, f"{suffix} is not read; save it as JSONL, CSV, TSV or xlsx")
    return suffix


def parse_table(name: str, data: bytes, columns: Columns, encoding: str) -> list[Row]:
    """The same, for a file that is in memory."""
    suffix = _check_suffix(name)
    _check_size(name, len(data))
    if suffix in (".xlsx", ".xlsm"):
        rows = _workbook(name, data, columns)
    else:
        text = _decode(name, data, encoding)
        if suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
            rows = list(_json_rows(name, text, columns))
        else:
            rows = _delimited(name, text, columns) if text.strip() else []
    if not rows:
        raise InvalidInputError(name, "has no rows")
    return rows


def read_text(path: Path, encoding: str) -> str:
    return _decode(str(path), read_bytes(path), encoding)


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InvalidInputError(name, f"is larger than the limit of {MAX_BYTES >> 20} MB; split it")


def _decode(name: str, data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InvalidInputError("--encoding", f"{encoding!r} is not a known encoding") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"{name}, line {line}",
            f"is not {encoding} text. Save it as UTF-8, or name its encoding, such as "
            "--encoding gb18030, cp1252 or utf-16",
        ) from None


def _json_rows(name: str, text: str, columns: Columns) -> Iterator[Row]:
    for where, record in json_records(name, text):
        if not isinstance(record, dict):
            raise InvalidInputError(where, "is not a JSON object; write one object on each line")
        yield _row(where, list(record.values()), columns.locate(list(record), where))


def json_records(name: str, text: str) -> Iterator[tuple[str, object]]:
    """The items of one array, or else the value on each line."""
    if text.lstrip().startswith("["):
        for number, record in enumerate(_parse(name, text, 1), 1):
            yield f"{name}, item {number}", record
        return
    # Not splitlines(), which also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield f"{name}, line {number}", _parse(name, line.rstrip(), number)


def _parse(name: str, text: str, first_line: int) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "too deep or too long")
        raise InvalidInputError(
            f"{name}, line {line}", f"is not valid JSON ({cause}); write one object on each line"
        ) from None


def _row(where: str, cells: Sequence[object], positions: Mapping[str, int]) -> Row:
    return Row(
        where,
        {
            field: cells[i]
            for field, i in positions.items()
            if i < len(cells) and not _blank(cells[i])
        },
    )


def _delimited(name: str, text: str, columns: Columns) -> list[Row]:
    """The separator is the one under which a header appears."""
    csv.field_size_limit(MAX_BYTES)
    top = list(islice(io.StringIO(text, newline=None), _HEADER_WITHIN))
    for line in top:
        for separator in _SEPARATORS:
            if columns.is_header(next(csv.reader([line], delimiter=separator))):
                return _below_header(f"{name}, line", _split(name, text, separator), columns, True)
    raise _no_header(name, columns, top[0].strip())


def _split(name: str, text: str, separator: str) -> _Lines:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, strict=True)
    lines, start = [], 1
    try:
        for cells in reader:
            lines.append((start, [_DEFUSED.sub("", cell) for cell in cells]))
            start = reader.line_num + 1
    except csv.Error as error:
        if separator != "\t":
            raise InvalidInputError(
                f"{name}, line {start}", f"has a stray or unclosed quotation mark ({error})"
            ) from None
        return _unquoted(text)
    merged = separator == "\t" and any("\t" in c and "\n" in c for _, row in lines for c in row)
    return _unquoted(text) if merged else lines


def _unquoted(text: str) -> _Lines:
    """Spreadsheets quote their TSV; data sets mostly do not, and a quotation mark is just text."""
    plain = io.StringIO(text, newline=None)
    return list(enumerate((line.rstrip("\n").split("\t") for line in plain), 1))


def _below_header(place: str, lines: _Lines, columns: Columns, separated: bool) -> list[Row]:
    rows: list[Row] = []
    header: Sequence[object] = ()
    for number, cells in lines:
        where = f"{place} {number}"
        if not header:
            if columns.is_header(cells):
                # In a sheet, a row may reach further than the header.
                spare = 0 if separated else max(len(row) for _, row in lines) - len(cells)
                header, positions = cells, columns.locate([*cells, *[""] * spare], where)
            elif number >= _HEADER_WITHIN:
                break
        elif separated and not all(map(_blank, cells[len(header) :])):
            raise InvalidInputError(
                where, "has more cells than the header; put quotes around text with a separator"
            )
        elif cells != header and not all(map(_blank, cells)):
            rows.append(_row(where, cells, positions))
    return rows


def _workbook(name: str, data: bytes, columns: Columns) -> list[Row]:
    """The rows of every visible sheet that has the header."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    sheets = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings(action="ignore"):
            _check_size(name, sum(member.file_size for member in archive.infolist()))
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                # Some programs write a wrong extent, which would cut the sheet short.
                sheet.reset_dimensions()
                sheets[sheet.title] = [
                    [unescape(cell) if isinstance(cell, str) else cell for cell in cells]
                    for cells in sheet.iter_rows(values_only=True)
                ]
                # In read-only mode openpyxl does not report merged cells.
                source = archive.read(sheet._worksheet_path)  # type: ignore[attr-defined]
                _fill_merged(sheets[sheet.title], source, columns)
    except InvalidInputError:
        raise
    # A damaged workbook fails in the zip, XML or cell layer, each in its own way.
    except Exception as error:
        raise InvalidInputError(name, f"is not a readable xlsx workbook ({error})") from error
    if not any(columns.is_header(row) for rows in sheets.values() for row in rows[:_HEADER_WITHIN]):
        first = next((row for rows in sheets.values() for row in rows if any(row)), [])
        raise _no_header(name, columns, ", ".join(str(cell) for cell in first if cell))
    return [
        row
        for title, rows in sheets.items()
        for row in _below_header(
            f"{name}, sheet {title!r}, row", [*enumerate(rows, 1)], columns, False
        )
    ]


def _fill_merged(rows: list[list[Any]], sheet: bytes, columns: Columns) -> None:
    """A cell that is merged downwards holds its value in the first of its rows only."""
    from openpyxl.utils import column_index_from_string

    top = enumerate(rows[:_HEADER_WITHIN], 1)
    header = next((number for number, row in top if columns.is_header(row)), len(rows))
    filled: dict[int, int] = {}
    for letters, first, last in sorted(_MERGED.findall(sheet), key=lambda found: int(found[1])):
        place, start = column_index_from_string(letters.decode()) - 1, int(first)
        if filled.get(place, header) < start <= len(rows) and place < len(rows[start - 1]):
            filled[place] = int(last)
            for row in rows[start : int(last)]:
                row += [None] * (place + 1 - len(row))
                row[place] = rows[start - 1][place]


def _no_header(name: str, columns: Columns, first: str) -> NoHeaderError:
    wanted = ", ".join(
        f"{field} (or {columns.aliases[field].split()[0]})" for field in columns.required
    )
    return NoHeaderError(
        name, f"has no header row with the columns {wanted}. It begins with {first[:80]!r}"
    )
