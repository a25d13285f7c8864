import functools

import pytest

from support.checkpoints import write_checkpoint
from support.hybrid import DEEP, HYBRIDS, with_settings
from support.mtp import add_mtp


@pytest.fixture(scope="session")
def hybrid(tmp_path_factory):
    """Gives the folder of one of HYBRIDS. Tests only read it."""
    return functools.cache(
        lambda name: write_checkpoint(HYBRIDS[name], tmp_path_factory.mktemp(name))
    )


@pytest.fixture(scope="session")
def with_mtp(tmp_path_factory):
    """The same for a deeper one with an MTP head, whose experts are stored as the model's."""

    @functools.cache
    def write(name):
        recipe = with_settings(name, **DEEP)
        folder = write_checkpoint(recipe, tmp_path_factory.mktemp(name))
        return add_mtp(folder, recipe.has_stacked_experts)

    return write
