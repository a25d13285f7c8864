"""A pytest plugin for builds under a sanitizer: `-p support.sanitizers`.

A report fails the test even if its process was meant to fail, was killed, or is still serving.
"""

import os
import re
import tempfile
from pathlib import Path

import pytest

from support.programs import BUILD

SETTINGS = BUILD / "CMakeCache.txt"
IS_SANITIZED = SETTINGS.exists() and bool(
    re.search(r"^SAILFIN_SANITIZER:\w+=(address|thread)$", SETTINGS.read_text(), re.MULTILINE)
)


@pytest.fixture(scope="session", autouse=True)
def sanitizer_reports():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
            patch.setenv(
                name, f"{os.environ.get(name, '')}:print_stacktrace=1:log_path={folder}/log"
            )
        yield Path(folder)
        # Servers that several tests share have stopped by now.
        fail_for_reports(Path(folder))


@pytest.fixture(autouse=True)
def no_sanitizer_report(sanitizer_reports):
    yield
    fail_for_reports(sanitizer_reports)


def fail_for_reports(folder):
    reports = ""
    for path in folder.iterdir():
        reports += path.read_text(errors="replace")
        # Its process may go on writing to it.
        path.write_bytes(b"")
    if reports:
        pytest.fail(reports.replace("\0", ""), pytrace=False)
