"""Read a clip's label, subject and split from its path, as a user's pattern describes it."""

import posixpath
import re
from difflib import get_close_matches
from string import Formatter

from hypergraph_ar.errors import InputError

FIELDS = ("label", "subject", "split")
_CHARACTERS = {"": "[^/]", "d": r"\d", "w": r"[^\W_]"}
_EXAMPLE = "'a{label}_s{subject}_t{take}'"
_MAX_WILDCARDS = 6


class PathPattern:
    """A pattern for the end of a path, with or without the file's suffix, in any letter case.

    ``{label}``, ``{subject}`` and ``{split}`` are read. Any other field, and ``*``, matches text
    within one name and is ignored. ``{field:d}`` matches digits, and ``{field:w}`` letters and
    digits.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        normalized = text.replace("\\", "/").removeprefix("./").strip("/")
        try:
            self._shortest, self._longest = (
                _compile_pattern(normalized, lazy) for lazy in ("?", "")
            )
        except ValueError as error:
            raise InputError(
                f"pattern={text!r} is invalid: {error}. An example is {_EXAMPLE}."
            ) from error
        self._ends_in_directory = bool(re.search(r"(^|/)\{(label|subject|split)\}$", normalized))

    def parse_path(self, path: str) -> dict[str, str] | None:
        """Return the fields of a file's path, or of its directory; ``None`` if neither matches."""
        directory, names = posixpath.dirname(path), [posixpath.splitext(path)[0], path]
        for name in [directory, *names] if self._ends_in_directory else [*names, directory]:
            if match := self._shortest.search(name):
                other = self._longest.search(name)
                assert other is not None
                _check_unambiguous(match.groupdict(), other.groupdict())
                return match.groupdict()
        return None


def _compile_pattern(text: str, quantifier_suffix: str) -> re.Pattern[str]:
    pieces, names = [], []
    for literal, name, kind, _ in Formatter().parse(text):
        pieces.append(re.escape(literal).replace(r"\*", f"[^/]*{quantifier_suffix}"))
        if name is None:
            continue
        name = name.strip().lower()
        if kind not in _CHARACTERS:
            raise ValueError(f"the type of {{{name}}} must be d or w, got {kind!r}")
        expression = f"{_CHARACTERS[kind or '']}+{quantifier_suffix}"
        if name in FIELDS:
            expression = f"(?P={name})" if name in names else f"(?P<{name}>{expression})"
        elif similar := get_close_matches(name, FIELDS, 1, 0.7):
            raise ValueError(
                f"{{{name}}} would be ignored; write {{{similar[0]}}}, or * to ignore it"
            )
        pieces.append(expression)
        names.append(name)
    if not set(names) & set(FIELDS):
        raise ValueError("it has none of {label}, {subject} and {split}")
    # Each one multiplies the time that a failing match takes.
    if max(len(re.findall(r"\*|\{[^}:]*\}", part)) for part in text.split("/")) > _MAX_WILDCARDS:
        raise ValueError(f"a name has over {_MAX_WILDCARDS} wildcards and fields without a type")
    return re.compile(f"(?:^|/){''.join(pieces)}$", re.I)


def _check_unambiguous(fields: dict[str, str], other_fields: dict[str, str]) -> None:
    if fields != other_fields:
        raise InputError(
            f"the pattern reads it as {fields} or as {other_fields}. Restrict a field to digits, "
            "as in {take:d}, or to letters and digits, as in {subject:w}."
        )
    # Read as part of the subject, a take would put one person on both sides of a split.
    if re.fullmatch(r"\D*\d+[\W_]+[a-z]+\d+.*", subject := fields.get("subject", ""), re.I):
        raise InputError(
            f"the pattern reads its subject as {subject!r}. Match what follows the subject's "
            "number too, as in {subject:w}_*, or list the subjects in a manifest."
        )
