"""Tables as people and spreadsheets save them: any separator, titles, gaps, decimal commas."""

import csv
import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.parsers.workbooks import is_workbook, read_sheets
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts.layout import normalize_joint_name
from hypergraph_ar.utils.io import read_text, read_text_prefix

SEPARATORS = ";\t,|"
_HEADER_ROWS = 50
_HEADER_BYTES = 2**18
_MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none"}
_SUMMARIES = {"total", "totals", "sum", "mean"}
_GROUPED = r"[-+]?[1-9]\d{0,2}(%s\d{3})+(%s\d*)?"
_GROUPED_BY = {",": re.compile(_GROUPED % (",", r"\.")), ".": re.compile(_GROUPED % (r"\.", ","))}

Row = list[str]
IsHeader = Callable[[Row], object]


def strip_unit(cell: str) -> str:
    """Return a heading without a unit such as ``(mm)``, or the mark of a comment."""
    return re.sub(r"[(\[][^\d()\[\]]*[)\]]$", "", cell.strip()).strip("# ")


def find_column(header: Row, names: str) -> int | None:
    """Return the column with the first of the space-separated ``names`` that the header has."""
    keys = [normalize_joint_name(strip_unit(cell)).replace("_", "") for cell in header]
    for name in names.split():
        if keys.count(name) > 1:
            raise InputError(f"{keys.count(name)} columns are named {name!r}. Keep one.")
        if name in keys:
            return keys.index(name)
    return None


def fill_gaps(cells: Sequence[str]) -> Row:
    """Return the cells, with each empty one given the value before it."""
    filled = ""
    return [filled := cell or filled for cell in cells]


def _parse_rows(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    reader = csv.reader(StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}. Check its quotes.") from error


@dataclass(frozen=True, slots=True)
class Table:
    """A table's text, its header (which ends on ``line``) and the rows above that."""

    text: str
    separator: str
    header: Row
    line: int
    above: list[Row]

    def iter_rows(self) -> Iterator[tuple[int, Row]]:
        """Yield each row of data with its line. Comments and repeats of the header are skipped."""
        width = max(index for index, cell in enumerate(self.header, 1) if cell.strip())
        for line, row in _parse_rows(self.text, self.separator):
            comment = row[0].startswith("#") and (row[0][1:2] == " " or not any(row[1:]))
            if line > self.line and row != self.header and not comment:
                if any(map(str.strip, row[width:])):
                    raise InputError(
                        f"line {line}: more cells than the header's {width}. Put quotes around "
                        f"values that contain {self.separator!r}."
                    )
                yield line, row

    def read(
        self, numeric: Sequence[int], textual: Sequence[int] = ()
    ) -> tuple[list[int], NDArray[np.float64], list[tuple[str, ...]]]:
        """Read each row's line number, ``numeric`` columns (NaN if empty) and ``textual`` ones."""
        decimal = self._infer_decimal_mark(numeric)
        needed = max([*numeric, *textual]) + 1
        lines, numbers, texts = [], array("d"), []
        for position, (line, row) in enumerate(self.iter_rows()):
            if len(row) < needed:
                raise InputError(
                    f"line {line}: expected {needed} cells, got {len(row)}. Complete the row."
                )
            cells = [row[column] for column in numeric]
            if not position and _is_units(row, cells):
                continue
            if row[0].strip().lower() in _SUMMARIES:
                raise InputError(
                    f"line {line}: {row[0]!r} starts a summary, not a frame. Remove it."
                )
            numbers.extend(self._parse_numbers(cells, decimal, line, numeric))
            lines.append(line)
            texts.append(tuple([row[column].strip() for column in textual]))
        if not lines:
            raise InputError(f"line {self.line}: no rows follow the header. Export the file again.")
        return lines, np.frombuffer(numbers).reshape(len(lines), -1), texts

    def _parse_numbers(
        self, cells: Row, decimal: str, line: int, columns: Sequence[int]
    ) -> list[float]:
        if decimal == ".":
            with suppress(ValueError):
                return list(map(float, cells))
        numbers = []
        for column, cell in zip(columns, cells, strict=True):
            try:
                numbers.append(parse_number(cell, decimal))
            except ValueError as error:
                raise InputError(
                    f"line {line}, column {column + 1} ({self.header[column].strip()}): "
                    f"{cell[:40]!r} is not a number with the file's decimal mark {decimal!r}. "
                    "Correct it, or leave the cell empty."
                ) from error
        return numbers

    def _infer_decimal_mark(self, columns: Sequence[int]) -> str:
        """Infer the file's decimal mark from the unambiguous cells of ``columns``."""
        if not re.search(r'"[^",]*\d,\d' if self.separator == "," else r"\d,\d", self.text):
            return "."
        ambiguous_cell, points = None, False
        for line, row in self.iter_rows():
            for cell in (row[column].strip() for column in columns if column < len(row)):
                points |= "." in cell
                if "," in cell:
                    if not _GROUPED_BY[","].fullmatch(cell.replace("−", "-")):
                        return ","
                    ambiguous_cell = ambiguous_cell or f"line {line}: {cell!r}"
        if points or not ambiguous_cell:
            return "."
        if self.separator == ";":  # Spreadsheets write semicolons where the comma is decimal.
            return ","
        raise InputError(
            f"{ambiguous_cell} may have a decimal comma or a thousands separator. Save it with "
            "decimal points and no separators."
        )


def parse_number(cell: str, decimal: str) -> float:
    """Return the number in a cell, or NaN if the cell says that there is none."""
    text = "".join(normalize("NFKC", cell).split()).replace("−", "-")
    if text.lower() in _MISSING:
        return math.nan
    grouping = "." if decimal == "," else ","
    if grouping in text and not _GROUPED_BY[grouping].fullmatch(text):
        raise ValueError(cell)
    return float(text.replace(grouping, "").replace(decimal, "."))


def _is_units(row: Row, cells: Row) -> bool:
    """Return whether the numeric ``cells`` of ``row`` contain only words, or only dashes."""
    words = {cell.strip().lower() for cell in cells} - _MISSING - {"nan"}
    return not re.search(r"\d", "".join(words if words else row)) and any(map(str.strip, cells))


def _find_table(text: str, is_header: IsHeader, separators: str) -> Table | None:
    for separator in separators:
        above: list[Row] = []
        with suppress(InputError):  # Another separator's quotes can look unclosed.
            for line, row in islice(_parse_rows(text[:_HEADER_BYTES], separator), _HEADER_ROWS):
                if len(row) > 1 and is_header(row):
                    return Table(text, separator, row, line, above)
                above.append(row)
    return None


def open_tables(path: Path, is_header: IsHeader, separators: str = SEPARATORS) -> dict[str, Table]:
    """Open each table that has a row that ``is_header`` accepts, by the name of its sheet.

    A text file has one sheet, with an empty name. The first separator that gives a header is used.
    """
    sheets = read_sheets(path) if is_workbook(path) else {"": read_text(path)}
    separators = "," if is_workbook(path) else separators
    tables = {name: _find_table(text, is_header, separators) for name, text in sheets.items()}
    return {name: table for name, table in tables.items() if table}


def open_table(path: Path, is_header: IsHeader, separators: str = SEPARATORS) -> Table | None:
    """Open the first of ``open_tables``."""
    return next(iter(open_tables(path, is_header, separators).values()), None)


def has_header(path: Path, is_header: IsHeader, separators: str = SEPARATORS) -> bool:
    """Return whether ``open_table`` would find a table, judging by the start of the file."""
    if not is_workbook(path):
        return _find_table(read_text_prefix(path, _HEADER_BYTES), is_header, separators) is not None
    try:
        sheets = read_sheets(path, _HEADER_ROWS)
    except ImportError:
        raise
    except Exception:  # The reader reports a damaged workbook.
        return True
    return any(_find_table(text, is_header, ",") for text in sheets.values())
