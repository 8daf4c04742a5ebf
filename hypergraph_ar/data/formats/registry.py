"""What a file format declares, and how a file's format is found."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.layout import READER_VERSION

ENTRY_POINT_GROUP = "hypergraph_ar.formats"

# Groups of files that are read together, and the reason for each file that is left out.
FileGroups = tuple[list[tuple[str, ...]], dict[str, str]]


@dataclass(frozen=True, slots=True)
class Source:
    """The files that are read together (most often one), and the layout that is requested."""

    files: tuple[str, ...]
    layout: Layout | None = None

    @property
    def path(self) -> Path:
        return Path(self.files[0])

    @property
    def reader_version(self) -> int:
        """The version of the reading rules: 1 for the layout of a run of format 1."""
        return self.layout.reader_version if self.layout else READER_VERSION


@dataclass(frozen=True, slots=True)
class Format:
    """One way of storing clips.

    Args:
        pattern: A case-insensitive regular expression for the full file name.
        read: Yields the clips of one source. The caller adds the file name to its exceptions.
        sniff: Returns whether a file whose name matches ``pattern`` has this format.
        fallback: Accept a file only if no other format does.
        gather: Groups a directory's files into sources. The default is one source per file.
        needs: Returns the other files that reading a file depends on.
        bulk: One file contains a dataset. It is streamed, and an error in it is never skipped.
        strict: In a dataset of this format, an invalid file is an error and is not skipped.
        images: The files are images or videos, which are read only if there are no pose files.
        guess: Accept a file only after every ``fallback`` format. The file may not be a clip.
        labelled_by_path: ``read`` derives labels from the path, so directories are not classes.
        protocols: Returns the standard splits, the default first, given the splits the files mark.
        other_protocols: Splits that can be selected by name, and are never the default.
        folded: The protocols are folds whose scores are averaged.
        side_neutral_ids: A regular expression for the clip ids of a published dataset whose
            classes are invariant to mirroring.
        identify: Returns ``Dataset.name``, or ``None`` to use the format's ``name``.
        priority: Higher values are tried first. Built-in formats have 0.
        version: The cache key of a custom reader. If ``None``, every ``load`` reads the files.
    """

    name: str
    pattern: str
    read: Callable[[Source], Iterable[Recording]]
    sniff: Callable[[Path], bool] | None = None
    fallback: bool = False
    gather: Callable[[list[str]], FileGroups] | None = None
    needs: Callable[[Path], list[Path]] | None = None
    bulk: bool = False
    strict: bool = False
    pictures: bool = False
    guess: bool = False
    labelled_by_path: bool = False
    protocols: Callable[[ClipCollection], Iterable[Split]] | None = None
    other_protocols: tuple[Callable[[ClipCollection], Split], ...] = ()
    folded: bool = False
    side_neutral_ids: str | None = None
    identify: Callable[[ClipCollection], str | None] | None = None
    priority: int = 0
    version: str | None = None

    def accepts_file(self, path: Path) -> bool:
        """Return whether ``path`` satisfies ``pattern`` and ``sniff``."""
        match = re.fullmatch(self.pattern, path.name, re.I | re.S)
        return bool(match and (self.sniff is None or self.sniff(path)))

    def group_files(self, files: list[str]) -> FileGroups:
        """Group ``files`` into sources."""
        return self.gather(files) if self.gather else ([(file,) for file in files], {})


FORMATS: dict[str, Format] = {}


def register(format: Format) -> None:
    """Add ``format`` to ``FORMATS``, replacing any format of the same name."""
    FORMATS[format.name] = format
    for entry in sorted(FORMATS.values(), key=lambda f: (-f.priority, f.guess, f.fallback)):
        FORMATS[entry.name] = FORMATS.pop(entry.name)


@cache
def register_installed_formats() -> None:
    """Register the ``Format`` of every entry point, unless its name is already registered."""
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            format = entry.load()
            if not isinstance(format, Format):
                raise TypeError(f"expected a Format, got {type(format).__name__}")
        except Exception as error:
            raise InputError(
                f"Cannot load {entry.value!r} of entry-point group {ENTRY_POINT_GROUP}: {error}. "
                "Repair or uninstall its package."
            ) from error
        if format.name not in FORMATS:
            register(format)


def detect_format(file: str) -> Format | None:
    """Return the first registered format that accepts ``file``."""
    path = Path(file)
    return next((format for format in FORMATS.values() if format.accepts_file(path)), None)
