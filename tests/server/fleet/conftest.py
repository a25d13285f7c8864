import functools

import pytest

from support.checkpoints import RECIPES, write_checkpoint
from support.families import FAMILIES
from support.hybrid import HYBRIDS
from support.programs import real_model_folder


@pytest.fixture(scope="session")
def model():
    return str(real_model_folder())


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    recipes = RECIPES | HYBRIDS | FAMILIES
    return functools.cache(
        lambda name: write_checkpoint(recipes[name], tmp_path_factory.mktemp(name))
    )
