import functools
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest

from support.checkpoints import write_checkpoint
from support.quantized import BASES, CASES, MOE_BASES


@pytest.fixture(scope="session")
def base(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    return functools.cache(
        lambda name: write_checkpoint((BASES | MOE_BASES)[name], tmp_path_factory.mktemp(name))
    )


@pytest.fixture(scope="session")
def case(
    base: Callable[[str], Path], tmp_path_factory: pytest.TempPathFactory
) -> Callable[[str], tuple[Path, Path]]:
    """Gives a new copy of the named case's checkpoint, and the dequantized one."""

    @functools.cache
    def original(name: str) -> Path:
        folder = tmp_path_factory.mktemp(name)
        CASES[name].write(base(CASES[name].base), folder)
        return folder

    def copy(name: str) -> tuple[Path, Path]:
        target = tmp_path_factory.mktemp("copy") / name
        return shutil.copytree(original(name) / "quantized", target), original(name) / "dequantized"

    return copy
