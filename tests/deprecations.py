"""A pytest plugin that fails the session if a library warns the package's own code of a deprecation.

A filter that raised would not do, since a run survives any error in its video or its curve.
"""

from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parent.parent / "cail_jax"
KINDS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)

found = set()


def pytest_warning_recorded(warning_message):
    path = Path(warning_message.filename).resolve()
    if issubclass(warning_message.category, KINDS) and path.is_relative_to(PACKAGE):
        found.add(f"{path.relative_to(PACKAGE.parent)}:{warning_message.lineno}: {warning_message.message}")


def pytest_sessionfinish(session):
    if found and not session.exitstatus:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if found:
        terminalreporter.section("the package uses what is deprecated", red=True)
        terminalreporter.line("\n".join(sorted(found)))
