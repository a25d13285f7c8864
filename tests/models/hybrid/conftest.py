import functools
import shutil

import pytest

from support.checkpoints import write_checkpoint
from support.hybrid import HYBRIDS
from support.mtp import add_mtp


@pytest.fixture(scope="session")
def hybrid(tmp_path_factory):
    """Gives the folder of one of HYBRIDS. Tests only read it."""
    return functools.cache(
        lambda name: write_checkpoint(HYBRIDS[name], tmp_path_factory.mktemp(name))
    )


@pytest.fixture(scope="session")
def with_mtp(hybrid, tmp_path_factory):
    """The same with an MTP head, whose experts are stored as the model's."""

    @functools.cache
    def write(name):
        folder = shutil.copytree(hybrid(name), tmp_path_factory.mktemp("mtp") / name)
        return add_mtp(folder, HYBRIDS[name].has_stacked_experts)

    return write
