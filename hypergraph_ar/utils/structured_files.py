"""Read JSON, TOML and YAML files, with errors that name the file and the line."""

import json
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.utils.io import read_bytes, read_text

DOCUMENT_SUFFIXES = (".json", ".toml", ".yaml", ".yml")
MAX_DOCUMENT_BYTES = 2**26


def read_document(path: str | Path) -> Any:
    """Return the Python values in a JSON, TOML or YAML file. A key given twice is an error."""
    path = Path(path)
    with wrap_read_errors(path):
        suffix = path.suffix.lower()
        if suffix not in DOCUMENT_SUFFIXES:
            raise InputError(f"the name must end in one of {', '.join(DOCUMENT_SUFFIXES)}.")
        if suffix == ".json":
            return json.loads(read_bytes(path, MAX_DOCUMENT_BYTES), object_pairs_hook=_create_dict)
        text = read_text(path, MAX_DOCUMENT_BYTES)
        return tomllib.loads(text) if suffix == ".toml" else _read_yaml(text)


def _check_unique_keys(keys: Iterable[str]) -> None:
    for key, count in Counter(keys).items():
        if count > 1:
            raise InputError(f"the key {key!r} is given {count} times. Keep one.")


def _create_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _check_unique_keys(key for key, _ in pairs)
    return dict(pairs)


def _read_yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            with wrap_read_errors(f"line {node.start_mark.line + 1}"):
                _check_unique_keys(key.value for key, _ in node.value)
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: invalid YAML ({error.problem}). Fix it.") from error
