"""`cmake --install`, find_package, and where an installation looks for what it loads."""

import os
import shutil
import subprocess

import pytest

from support.installation import cmake_install, run
from support.mock_libraries import compile_library
from support.programs import ROOT, real_model_folder

# A version that no machine has, so only the places under test can supply it.
CUBLAS = "libcublasLt.so.99"
MODULE_RAN = 42


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the installation, to where a wheel would be."""
    folder = tmp_path_factory.mktemp("site-packages")
    return cmake_install(folder / "first").rename(folder / "sailfin")


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    build = tmp_path_factory.mktemp("example")
    run(
        *("cmake", "-S", ROOT / "examples" / "cpp", "-B", build, "-G", "Ninja"),
        *(f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-Wall -Werror"),
    )
    run("cmake", "--build", build)
    return build / "ask"


def test_the_example_answers(example):
    assert "Paris" in run(example, real_model_folder(), cwd=example.parent)


def test_the_example_catches_the_librarys_errors(example, tmp_path):
    done = subprocess.run([example, tmp_path], capture_output=True, text=True)
    assert done.returncode == 1 and "config.json" in done.stderr


def test_the_cmake_package_names_no_dependency_and_no_folder_of_the_build(prefix):
    text = "".join(path.read_text() for path in prefix.glob("lib/cmake/sailfin/*"))
    assert "sailfin::sailfin" in text
    assert not [word for word in ("LINK_LIBRARIES", "find_dependency", str(ROOT)) if word in text]


@pytest.fixture(scope="module")
def mock_gpu(prefix, tmp_path_factory):
    """A copy of the installation whose CUDA module needs CUBLAS, and a driver, all mocks."""
    folder = tmp_path_factory.mktemp("mocks")
    shutil.copytree(prefix, folder / "sailfin", ignore=shutil.ignore_patterns("*_cuda.so"))
    compile_library(folder / "driver" / "libcuda.so.1", "int driver;")
    compile_library(folder / CUBLAS, f"int status(void) {{ return {MODULE_RAN}; }}")
    compile_library(
        folder / "sailfin" / "lib" / "libsailfin_cuda.so",
        "int status(void); void _exit(int);"
        "void sailfin_create_cuda_device(void) { _exit(status()); }",
        folder / CUBLAS,
    )
    return folder


def start_on(mock_gpu, *command):
    # The relative folder has the example load the copy's library.
    settings = {"LD_LIBRARY_PATH": "driver:sailfin/lib", "CUDA_HOME": str(mock_gpu / "toolkit")}
    return subprocess.run(
        command, cwd=mock_gpu, env=os.environ | settings, capture_output=True, text=True, timeout=60
    )


def start_program_on(mock_gpu):
    command = ["sailfin/bin/sailfin", "serve", real_model_folder(), "--device=cuda", "--port=0"]
    return start_on(mock_gpu, *command)


@pytest.mark.parametrize(
    "place", ["driver", "nvidia/cu13/lib", "nvidia/cublas/lib", "toolkit/lib64", "toolkit/lib"]
)
def test_program_and_library_find_the_module_and_cublas(mock_gpu, example, place, request):
    copy = mock_gpu / place / CUBLAS
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(mock_gpu / CUBLAS, copy)
    request.addfinalizer(copy.unlink)
    assert start_program_on(mock_gpu).returncode == MODULE_RAN
    assert start_on(mock_gpu, example, real_model_folder()).returncode == MODULE_RAN


def test_without_cublas_the_message_names_it_and_the_extra(mock_gpu):
    done = start_program_on(mock_gpu)
    assert done.returncode == 1 and CUBLAS in done.stderr and "extra [cuda]" in done.stderr
