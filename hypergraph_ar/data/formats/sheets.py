"""The clips of a file that may have several sheets."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from hypergraph_ar.data.parsers.delimited_text import Table
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.errors import InputError, wrap_read_errors


def read_each_sheet(
    path: Path, tables: dict[str, Table], read_table: Callable[[Table], Iterable[Recording]]
) -> Iterator[Recording]:
    """Yield the recordings of every table. With several tables, each id includes its sheet."""
    if not tables:
        raise InputError("header: no columns of joints were found. Export the file again.")
    file_id = f"{path.parent.name}/{path.stem}"
    for sheet, table in tables.items():
        with wrap_read_errors(f"sheet {sheet!r}") if sheet else nullcontext():
            for recording in read_table(table):
                if len(tables) > 1:
                    suffix = (recording.metadata.id or "").removeprefix(file_id)
                    metadata = replace(recording.metadata, id=f"{file_id}/{sheet}{suffix}")
                    recording = replace(recording, metadata=metadata)
                yield recording
