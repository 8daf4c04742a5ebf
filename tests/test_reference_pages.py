"""The tables of ``docs/options.md`` and ``docs/models.md`` say what the code does."""

import re
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

import hypergraph_ar as har
from hypergraph_ar.models.registry import build_config
from hypergraph_ar.runs.directory import FILES

ROOT = Path(__file__).parents[1]


def read_table_rows(page, title):
    """Return the rows of all tables whose first column has this title."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    tables = re.findall(rf"^\| {title} \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    assert tables, f"{page} has no table that starts with {title}"
    lines = "".join(tables).splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def extract_code_spans(cell):
    return re.findall(r"`([^`]+)`", cell)


def test_options_page_lists_defaults_and_choices():
    listed = read_table_rows("options.md", "Option")
    assert sorted(name.strip("`") for name, _, _ in listed) == sorted(har.Config.model_fields)
    for name, default, meaning in listed:
        field = har.Config.model_fields[name := name.strip("`")]
        if default == "none":
            assert field.default in (None, ()), name
        else:
            assert har.Config.from_options({name: default.strip("`")}) == har.Config(), name
        if get_origin(field.annotation) is Literal:
            assert set(get_args(field.annotation)) <= set(extract_code_spans(meaning)), name


def test_options_page_lists_model_defaults():
    listed = {
        m: extract_code_spans(overrides)
        for names, overrides in read_table_rows("options.md", "Model")
        for m in extract_code_spans(names)
    }
    for model in har.list_models():
        options = dict(setting.split("=") for setting in listed.get(model, []))
        assert har.Config.from_options(options | {"model": model}) == build_config({"model": model})


def test_options_page_lists_run_files():
    assert sorted(name.strip("`") for name, _ in read_table_rows("options.md", "File")) == sorted(
        FILES
    )


def test_models_page_lists_parameter_counts():
    listed = {
        name: int(count.replace(",", ""))
        for names, _, counts, _ in read_table_rows("models.md", "`--model`")
        for name, count in zip(extract_code_spans(names), counts.split(";"), strict=True)
    }
    models = {name: har.create_model(name, "ntu", 60) for name in har.list_models()}
    assert listed == {n: sum(w.numel() for w in m.parameters()) for n, m in models.items()}


@pytest.mark.parametrize(
    "row", [row for row in read_table_rows("models.md", "Paper") if len(row) == 4]
)
def test_models_page_references_existing_code(row):
    for reference in row[2].split(";"):
        *names, file = extract_code_spans(reference)
        module = import_module(file.removesuffix(".py").replace("/", "."))
        for name in filter(re.compile(r"[A-Za-z]").match, names):
            assert callable(reduce(getattr, name.split("."), module))
    assert all((ROOT / file).exists() for file in extract_code_spans(row[3]))


def test_api_page_lists_public_names():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert set(re.findall(r"`har\.(\w+)", page)) == set(har.__all__)
