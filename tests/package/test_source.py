"""Builds that pip starts."""

import os
import subprocess

import pytest

from support.installation import assert_command_answers, assert_package_answers, pip_install, run
from support.judges import on_request, python_with
from support.programs import ROOT


def test_missing_packages_are_named_and_not_installed(tmp_path):
    for name, script in {
        "dpkg-query": 'case "$*" in *libhwy-dev | *g++) ;; *) echo installed ;; esac',
        "apt-get": f"touch {tmp_path}/apt-ran",
        "sudo": f"touch {tmp_path}/apt-ran",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path / "build", "-DSKBUILD=2"],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "sudo apt-get install g++ libhwy-dev\n" in done.stderr
    assert not (tmp_path / "apt-ran").exists()


def sdist(folder):
    run(python_with("build==1.6.1"), "-m", "build", "--sdist", "--outdir", folder, ROOT)
    (made,) = folder.glob("*.tar.gz")
    return made


def git_url(_):
    return f"git+file://{ROOT}"


@on_request
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("source", [sdist, git_url])
def test_pip_builds_the_command_and_the_package(source, tmp_path, monkeypatch):
    # With the flags of CI and relative paths, ccache has every object.
    settings = {"SAILFIN_CUDA": "OFF", "CXX": "c++", "CMAKE_ARGS": "-DSAILFIN_WERROR=ON"}
    settings |= {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
    environment = pip_install(tmp_path / "venv", "--no-cache-dir", source(tmp_path), env=settings)
    monkeypatch.chdir(environment)
    assert_command_answers(environment)
    assert_package_answers(environment)
