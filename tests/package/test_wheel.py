"""The wheel of `make wheel`, packed from the build under test."""

import re
from pathlib import Path

import pytest

from support.installation import assert_command_answers, assert_package_answers, pip_install, run
from support.programs import BUILD, ROOT

# What every system that the tag allows has, and NVIDIA's.
OUTSIDE = {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libz", "libgcc_s"}
OUTSIDE |= {"libstdc++", "libcublasLt"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "scripts" / "build_wheel.sh", BUILD, folder, "--zip-compression-level", 1)
    (made,) = folder.iterdir()
    return made


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    return pip_install(tmp_path_factory.mktemp("venv"), "--no-index", wheel)


@pytest.fixture(scope="module")
def package(environment):
    (folder,) = environment.glob("lib/python*/site-packages/sailfin")
    return folder


def test_is_small_and_for_any_python(wheel, environment):
    version = run(environment / "bin" / "sailfin", "--version").split()[1]
    assert wheel.name.startswith(f"sailfin-{version}-py3-none-manylinux_2_")
    assert wheel.stat().st_size < 60e6


def test_has_every_module_of_the_build(package):
    def modules(folder):
        return {path.name for path in folder.glob("lib/libsailfin*.so")}

    assert modules(package) == modules(BUILD)


def test_takes_only_the_runtimes_from_the_system(package):
    binaries = [package / "bin" / "sailfin", *package.glob("lib/libsailfin*.so")]
    found = re.findall(r"(\S+?)\.so\S* => (\S+)", run("ldd", *binaries))
    outside = {name for name, path in found if not Path(path).resolve().is_relative_to(package)}
    assert "libc" in outside and outside <= OUTSIDE


def test_each_library_has_its_notice(package):
    notices = package / "share" / "licenses" / "sailfin"
    index = (notices / "README").read_text()
    owners = dict(re.findall(r"^(lib\S+?)\.\S* (\S+) \S+=\S+$", index, re.MULTILINE))
    # auditwheel puts a hash before the first dot of a name.
    bundled = re.findall(r"(\S+)-[0-9a-f]{8}\.", run("ls", package / "lib"))
    assert "libcurl" in bundled and set(bundled) == set(owners)
    for name in owners.values():
        assert "copyright" in (notices / name).read_text().lower()


def test_the_command_serves(environment, monkeypatch):
    monkeypatch.chdir(environment)
    assert_command_answers(environment)


def test_the_package_generates(environment):
    assert_package_answers(environment)
