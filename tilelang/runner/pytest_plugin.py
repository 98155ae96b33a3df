"""Under `tilelang run --report`: pytest's summary has the reports, and no test passes on results from the CPU.

PYTEST_DONT_REWRITE
"""

from collections.abc import Generator
from typing import Any

import pytest

from .reports import NOT_SIMULATED, REPORTER

_SECTION = "tilelang report"


def pytest_configure() -> None:
    REPORTER.held = []


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: Any) -> Generator[None, Any, None]:
    result = (yield).get_result()
    REPORTER.report_uncalled()
    texts, REPORTER.held = REPORTER.held or [], []
    result.sections += [(_SECTION, text) for text in texts]
    # A fixture may have run the kernel, for this test and for later ones.
    if result.when == "call" and result.passed and REPORTER.stand_in_runs:
        result.outcome, result.longrepr = "skipped", (str(item.path), (item.location[1] or 0) + 1, NOT_SIMULATED)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for result in (each for results in list(terminalreporter.stats.values()) for each in results):
        for title, text in getattr(result, "sections", ()):
            if title == _SECTION:
                terminalreporter.section(result.nodeid)
                terminalreporter.line(text)
