import functools

import pytest

from support.adapters import write_adapters
from support.checkpoints import RECIPES, write_checkpoint
from support.families import FAMILIES
from support.hybrid import HYBRIDS


@pytest.fixture(scope="session")
def adapted(tmp_path_factory):
    """Gives the folder of a recipe's model, and those of its adapters. Tests only read them."""

    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        base = write_checkpoint((RECIPES | FAMILIES | HYBRIDS)[name], folder / "base")
        return base, write_adapters(base, folder)

    return write
