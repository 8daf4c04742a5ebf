"""Rows of numbers in text files, with errors that name the line."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.io import read_text

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I | re.A)


def read_rows(path: Path, width: int) -> NDArray[np.float64]:
    """Read ``(lines, width)`` numbers that whitespace, commas or semicolons separate."""
    return parse_rows(read_text(path), width)


def parse_rows(text: str, width: int, first_line: int = 1) -> NDArray[np.float64]:
    """Parse the non-empty lines of ``text``, which starts on ``first_line`` of its file."""
    # Spreadsheets write semicolons where the comma is the decimal mark.
    table = str.maketrans(',;"', ".  " if ";" in text else "   ")
    lines = enumerate(text.translate(table).splitlines(), first_line)
    return parse_lines({number: line for number, line in lines if line.strip()}, width)


def parse_lines(
    lines: Mapping[int, str], width: int, allow_extra_columns: bool = False
) -> NDArray[np.float64]:
    """Parse ``width`` numbers from each of ``lines``, which are keyed by line number."""
    columns = range(width) if allow_extra_columns else None
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # For empty input.
            rows = np.loadtxt(list(lines.values()), comments=None, usecols=columns)
        return rows.reshape(len(lines), width)
    except ValueError as error:
        if len(lines) > 1:  # Parse the lines separately to locate the invalid one.
            for number, line in lines.items():
                parse_lines({number: line}, width, allow_extra_columns)
        number, line = next(iter(lines.items()))
        invalid = [value for value in line.split() if not _NUMBER.fullmatch(value)]
        actual = f"the value {invalid[0][:40]!r}" if invalid else f"{len(line.split())} values"
        raise InputError(
            f"line {number}: expected {width} numbers, got {actual} in "
            f"{line.strip()[:80]!r}. Correct the line, or copy the file again."
        ) from error
