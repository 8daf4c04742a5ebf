import logging
import warnings

import pytest

from hypergraph_ar.utils.logging import suppress_library_logs
from tests.helpers.datasets import run_python


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["first", "second"]),
        ({"messages": ["fir"]}, ["second"]),
        ({"warning_module": "second_library"}, ["first"]),
    ],
)
def test_suppress_library_logs_ignores_only_the_specified_warnings(recwarn, options, expected):
    logger = logging.getLogger("example_library")
    with suppress_library_logs(logger.name, **options):
        assert logger.level == logging.ERROR
        for name in ("first", "second"):
            warnings.warn_explicit(name, UserWarning, "example.py", 1, f"{name}_library")
    assert [str(warning.message) for warning in recwarn] == expected
    assert logger.level == logging.NOTSET


def test_package_import_adds_no_warning_filter_and_does_not_load_torch():
    code = """import sys, warnings; filters = list(warnings.filters)
import hypergraph_ar; hypergraph_ar.InputError
print(warnings.filters == filters, "torch" in sys.modules)"""
    assert run_python("-c", code).split() == ["True", "False"]
