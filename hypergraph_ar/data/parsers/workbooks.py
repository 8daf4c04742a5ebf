"""The sheets of Excel workbooks, as comma-separated text."""

import csv
import warnings
from contextlib import closing
from io import StringIO
from itertools import islice
from pathlib import Path
from zipfile import ZipFile

from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.io import MAX_TEXT_BYTES, check_file_size

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def _check_expanded_size(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(
            f"it expands to {size:,} bytes, over the limit of {MAX_TEXT_BYTES:,}. Split the file."
        )


def read_sheets(path: Path, row_limit: int | None = None) -> dict[str, str]:
    """Return the first ``row_limit`` rows of each sheet by name. A formula gives its last value."""
    from openpyxl import load_workbook

    check_file_size(path, MAX_TEXT_BYTES)
    with ZipFile(path) as archive:
        _check_expanded_size(sum(member.file_size for member in archive.infolist()))
    sheets, size = {}, 0
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # For unsupported styles.
        closing(load_workbook(path, read_only=True, data_only=True, keep_links=False)) as workbook,
    ):
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # Some writers declare a smaller range than they fill.
            text = StringIO()
            writer, width = csv.writer(text), 0
            for row in islice(sheet.iter_rows(values_only=True), row_limit):
                width = max(width, len(row))  # Empty cells at the end of a row are not stored.
                size += writer.writerow([*row, *[None] * (width - len(row))])
                _check_expanded_size(size)
            sheets[sheet.title] = text.getvalue()
    return sheets
