import functools
import shutil

import pytest

from support.checkpoints import write_checkpoint
from support.families import FAMILIES


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """Gives the folder of one of FAMILIES, which all tests share."""
    return functools.cache(
        lambda name: write_checkpoint(FAMILIES[name], tmp_path_factory.mktemp(name))
    )


@pytest.fixture
def copy_of(family, tmp_path):
    return lambda name: shutil.copytree(family(name), tmp_path / name)
