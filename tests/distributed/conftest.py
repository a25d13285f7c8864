import functools

import pytest

from support.checkpoints import write_checkpoint
from support.parallel import MODELS


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Gives the folder of one of MODELS, which all tests share."""
    return functools.cache(
        lambda name: write_checkpoint(MODELS[name], tmp_path_factory.mktemp(name))
    )
