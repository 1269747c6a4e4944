"""`pytest --core` skips each module or test that stops for want of an optional library."""

import re

import pytest

OPTIONAL = (
    "torch|jax|dask|distributed|onnx|onnxruntime|pyadjoint|nanobind"
    "|pandas|xarray|magpylib|matplotlib|skfem"
)
# Matched in the report's text, since the import may have failed in a doctest or another process.
MISSING = re.compile(rf"ModuleNotFoundError: (?:No module named '|.* needs )({OPTIONAL})\b")


def pytest_addoption(parser):
    parser.addoption("--core", action="store_true", help="skip what needs a missing extra")


def _skipped_if_missing(node, report):
    is_excusable = report.failed and node.config.option.core
    if is_excusable and (found := MISSING.search(report.longreprtext + report.capstdout)):
        report.outcome = "skipped"
        report.longrepr = (str(node.path), 0, f"needs {found[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_if_missing(collector, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_if_missing(item, (yield))
