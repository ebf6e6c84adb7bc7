"""A plugin that fits a passing run on one screen: a dot for each file, a line for each skip."""

import collections
import textwrap

import pytest

_begun = set()


@pytest.hookimpl(wrapper=True)
def pytest_report_teststatus(report):
    category, letter, word = yield
    if category in ("passed", "skipped"):
        letter = "" if report.fspath in _begun else "."
        _begun.add(report.fspath)
    return category, letter, word


def pytest_terminal_summary(terminalreporter, config):
    width = config.get_terminal_writer().fullwidth
    lines = (
        textwrap.shorten(report.longrepr[2].removeprefix("Skipped: "), width - 12, placeholder="…")
        for report in terminalreporter.stats.get("skipped", [])
    )
    for reason, count in sorted(collections.Counter(lines).items()):
        terminalreporter.line(f"{count:2} skipped: {reason}", yellow=True)
