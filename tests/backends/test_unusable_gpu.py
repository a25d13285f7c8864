"""`--device auto` beside a GPU that cannot be used, and without any. The drivers are mocks."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.mock_libraries import compile_library
from support.programs import BUILD, program, real_model_folder

# Values of CUresult.
SUCCESS, STUB, NO_DEVICE, MISMATCH = 0, 34, 100, 803
CUBLAS = "libcublasLt.so.99"


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installation")
    (folder / "bin").mkdir()
    shutil.copy(program("sailfin"), folder / "bin")
    shutil.copytree(BUILD / "lib", folder / "lib", ignore=shutil.ignore_patterns("libsailfin*"))
    return folder


@pytest.fixture
def module(installation):
    """Where the CUDA back end would be."""
    path = installation / "lib" / "libsailfin_cuda.so"
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def start(installation, tmp_path):
    def start(status, *flags, gpus=1, **variables):
        source = f"""
            int cuInit(unsigned flags) {{ return {status}; }}
            int cuDriverGetVersion(int* version) {{ *version = 11040; return 0; }}
            int cuDeviceGetCount(int* count) {{ *count = {gpus}; return 0; }}
        """
        compile_library(tmp_path / "driver" / "libcuda.so.1", source)
        paths = [str(tmp_path / "driver"), *os.environ.get("LD_LIBRARY_PATH", "").split()]
        environment = {"LD_LIBRARY_PATH": ":".join(paths)} | variables
        command = [installation / "bin" / "sailfin", "bench", "one-batch", real_model_folder()]
        command += ["--load-format=dummy", '--hf-overrides={"num_hidden_layers": 1}']
        command += ["--batch-size=1", "--input-len=2", "--output-len=2", "--max-model-len=16"]
        return subprocess.run(
            [*command, *flags], env=environment, capture_output=True, text=True, timeout=120
        )

    return start


def assert_stops(done, cause):
    last_line = done.stderr.splitlines()[-1]
    assert done.returncode == 1, done.stderr
    assert cause in last_line and "--device cpu" in last_line


def assert_uses_the_cpu(done, reason):
    assert done.returncode == 0, done.stderr
    assert f"Using the CPU, because {reason}" in done.stderr


@pytest.mark.parametrize("status", [SUCCESS, MISMATCH])
def test_a_missing_back_end_stops_the_start(start, status):
    assert_stops(start(status), "no CUDA back end")


def test_a_damaged_back_end_stops_the_start(start, module):
    module.write_bytes(b"\x7fELF")
    assert_stops(start(SUCCESS), "did not load")


def test_missing_cublas_stops_the_start(start, module, tmp_path):
    cublas = compile_library(tmp_path / CUBLAS, "int status(void) { return 0; }")
    compile_library(module, "int status(void); int use(void) { return status(); }", cublas)
    assert_stops(start(SUCCESS), CUBLAS)


def test_an_old_driver_stops_the_start(start, module):
    if not (BUILD / "lib" / module.name).exists():
        pytest.skip("this build has no CUDA back end")
    module.symlink_to(BUILD / "lib" / module.name)
    assert_stops(start(SUCCESS), "driver is too old")


def test_the_advice_works(start):
    assert start(SUCCESS, "--device=cpu").returncode == 0


@pytest.mark.parametrize("devices", ["", "-1"])
def test_hidden_gpus_give_the_cpu_whatever_is_wrong_with_them(start, devices):
    assert_uses_the_cpu(start(MISMATCH, CUDA_VISIBLE_DEVICES=devices), "CUDA_VISIBLE_DEVICES")
    assert_stops(start(MISMATCH, "--device=cuda", CUDA_VISIBLE_DEVICES=devices), "CUDA_VISIBLE")


@pytest.mark.skipif(any(Path("/dev").glob("nvidia[0-9]*")), reason="this machine has a GPU")
@pytest.mark.parametrize(
    "status, reason",
    [
        (NO_DEVICE, "NVIDIA's driver finds no GPU"),
        (SUCCESS, "NVIDIA's"),
        (STUB, "no NVIDIA driver"),
    ],
)
def test_a_driver_without_a_gpu_gives_the_cpu(start, status, reason):
    assert_uses_the_cpu(start(status, gpus=0), reason)
