"""A pytest plugin for CI, whose machine has every tool but BMv2: any other skipped test fails the run."""

import pytest

OPTIONAL = "simple_switch_grpc is missing"
skipped = []


def pytest_runtest_logreport(report):
    if report.skipped and OPTIONAL not in str(report.longrepr):
        skipped.append(f"{report.nodeid} must not be skipped: {report.longrepr[2]}")


# A whole file can be skipped as it is collected.
pytest_collectreport = pytest_runtest_logreport


def pytest_terminal_summary(terminalreporter):
    for line in skipped:
        terminalreporter.write_line(line, red=True)


def pytest_sessionfinish(session):
    if skipped:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
