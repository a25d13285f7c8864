"""Includes point down the list of layers, and never up."""

import posixpath
import re

import pytest

from support.programs import ROOT

LAYERS = [
    "src/binding",
    "src/cli",
    "src/server",
    "src/chat",
    "src/library",
    "src/options",
    "src/engine",
    "src/distributed",
    "src/scheduler",
    "src/cache",
    "src/text",
    "src/models",
    "src/images",
    "src/checkpoint",
    "src/backends",
    "src/ops",
    "src/core",
    "include/sailfin",
]
# What a folder must not include, though it lies in the same layer or below.
FORBIDDEN = {
    "src/scheduler": ("src/models/", "src/backends/", "src/ops/device.h", "src/ops/ops.h"),
    "src/cache": ("src/models/", "src/backends/", "src/ops/device.h", "src/ops/ops.h"),
    "src/text": ("src/models/", "src/backends/", "src/ops/"),
    "src/models": ("src/backends/",),
    "src/backends/cpu": ("src/backends/cuda/",),
}
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])(.+?)[>"]', re.MULTILINE)


def layer_of(path):
    return next((i for i, layer in enumerate(LAYERS) if path.startswith(f"{layer}/")), None)


def is_allowed(path, bracket, name):
    places = (posixpath.dirname(path), "src", "include")
    candidates = (posixpath.normpath(f"{place}/{name}") for place in places)
    target = next((file for file in candidates if (ROOT / file).is_file()), None)
    if target is None:
        is_standard = bracket == "<" and re.fullmatch(r"[a-z_]+", name) is not None
        is_cuda = name.startswith(("cuda", "cublas", "cub/", "cute/", "cutlass/", "nccl"))
        if path.startswith("include/"):
            return is_standard
        return not is_cuda or path.startswith("src/backends/cuda/")
    if any(
        path.startswith(f"{folder}/") and target.startswith(forbidden)
        for folder, forbidden in FORBIDDEN.items()
    ):
        return False
    return layer_of(target) is not None and layer_of(target) >= layer_of(path)


@pytest.fixture(scope="module")
def sources():
    files = [file for folder in ("src", "include") for file in (ROOT / folder).rglob("*")]
    code = [file for file in files if file.suffix in (".h", ".cpp", ".cuh", ".cu")]
    assert code
    return {file.relative_to(ROOT).as_posix(): file.read_text() for file in code}


def test_every_source_is_in_a_layer(sources):
    assert [path for path in sources if layer_of(path) is None] == []


def test_includes_point_down(sources):
    includes = [(path, *found) for path, text in sources.items() for found in INCLUDE.findall(text)]
    assert includes
    assert [include for include in includes if not is_allowed(*include)] == []


@pytest.mark.parametrize(
    "include",
    [
        ("src/core/new.h", '"', "ops/ops.h"),
        ("src/core/new.h", "<", "ops/ops.h"),
        ("src/core/new.h", '"', "../ops/ops.h"),
        ("src/scheduler/new.h", '"', "ops/device.h"),
        ("src/engine/new.h", "<", "cuda_runtime.h"),
        ("include/sailfin/new.h", '"', "core/error.h"),
        ("include/sailfin/new.h", "<", "fmt/core.h"),
    ],
)
def test_a_wrong_include_is_caught(include):
    assert not is_allowed(*include)
