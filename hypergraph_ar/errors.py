"""The exceptions that are reported to the user as one message, without a traceback."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Invalid input. The message names the location, the cause and the fix."""


class StorageError(InputError):
    """A file of a run could not be written, for example because the disk is full."""


class DivergenceError(InputError):
    """The loss, a gradient or a weight became non-finite during training."""


def make_unknown_name_error(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Build the error for a ``name`` that is not in ``known``, suggesting the closest match."""
    choices = list(known)
    matches = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


@contextmanager
def wrap_read_errors(location: object) -> Iterator[None]:
    """Convert any exception to an ``InputError`` at ``location``. Locations nest: file, frame."""
    try:
        yield
    except ImportError:  # The installation is at fault, so the file must not be skipped as bad.
        raise
    except Exception as error:  # Parsers raise every kind of exception on damaged bytes.
        cause = _describe_error(error)
        raise InputError(
            cause if cause.startswith(f"{location}:") else f"{location}: {cause}"
        ) from error


def _describe_error(error: Exception) -> str:
    match error:
        case InputError():
            return str(error)
        case UnicodeDecodeError():
            line = error.object.count(b"\n", 0, error.start) + 1
            return f"line {line}: this is not UTF-8 text. Save the file as UTF-8."
        case json.JSONDecodeError():
            return f"line {error.lineno}, column {error.colno}: invalid JSON ({error.msg}). Fix it."
        case OSError(strerror=str(reason)):
            return f"{reason}. Check the path and its permissions."
        case KeyError():
            return f"the field {error} is missing. Add it, or export the file again."
    detail = " ".join(str(error).split())[:300] or type(error).__name__
    return f"cannot be read ({detail}). Fix the file, or export it again."
