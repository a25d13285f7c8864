"""The wheel of `make wheel`, packed from the build under test."""

import re
from pathlib import Path

import pytest

from support.fleet import WITH_SECRET, transfer_flags
from support.hand_over import prompt_of, running, two_turns
from support.installation import assert_command_answers, assert_package_answers, pip_install, run
from support.programs import BUILD, ROOT, real_model_folder
from support.server import TINY, Server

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


def test_it_hands_a_prompt_over_with_its_own_ucx(package):
    servers = [Server(real_model_folder(), *TINY, *transfer_flags(), env=WITH_SECRET) for _ in "ab"]
    for server in servers:
        server.command[0] = str(package / "bin" / "sailfin")
    with running(*servers):
        two_turns(*servers, prompt_of(0))
        maps = Path(f"/proc/{servers[0].process.pid}/maps").read_text()
    loaded = {Path(path) for path in re.findall(r"/\S*/libuc[mpst][-_.]\S*", maps)}
    assert all(path.is_relative_to(package.resolve()) for path in loaded)
    # UCX has loaded its plugin for RDMA, which has the system's drivers.
    assert any(path.name.startswith("libuct_ib") for path in loaded) and "/libibverbs.so" in maps


def test_the_package_generates(environment):
    assert_package_answers(environment)
