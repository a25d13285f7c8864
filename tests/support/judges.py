"""Other projects' programs that judge the server, installed on demand outside the checkout."""

import fcntl
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.packages import CACHE

on_request = pytest.mark.skipif(
    not os.environ.get("SAILFIN_TEST_JUDGES"), reason="slow to install: set SAILFIN_TEST_JUDGES=1"
)


def python_with(*requirements) -> Path:
    """A Python that has these pinned packages on top of ours, whose versions stay as they are."""
    folder = CACHE / "+".join(requirements).replace("==", "-")
    python = folder / "bin" / "python"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            venv.create(folder, symlinks=True)
            packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
            (packages / "tests.pth").write_text(sysconfig.get_path("purelib"))
            install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
            subprocess.run([*install, "--quiet", *requirements], check=True)
            (folder / "done").touch()
    return python
