import functools

import pytest
import torch

from support.checkpoints import write_checkpoint
from support.parallel import MODELS


@pytest.fixture(scope="module", autouse=True)
def one_torch_thread():
    """The models are tiny, and on a busy machine torch's threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Gives the folder of one of MODELS, which all tests share."""
    return functools.cache(
        lambda name: write_checkpoint(MODELS[name], tmp_path_factory.mktemp(name))
    )
