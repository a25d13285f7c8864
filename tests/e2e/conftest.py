import pytest

from support.programs import real_model_folder
from support.server import DEVICE, TINY, Server


@pytest.fixture(scope="session")
def model():
    """The real model's folder, which is also the name that it is served under."""
    return str(real_model_folder())


@pytest.fixture(scope="session")
def tokenizer(model):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(f"{model}/tokenizer.json")


@pytest.fixture(scope="session")
def server(model):
    """The server that most API tests share. It leaves most of a GPU to the other servers."""
    limits = ["--max-model-len", 4096, "--max-num-seqs", 16, "--num-gpu-blocks-override", 512]
    with Server(model, "--device", DEVICE, *limits) as running:
        yield running


@pytest.fixture(scope="module")
def tiny(model):
    """A server of one random layer, for a module's own use."""
    with Server(model, *TINY, "--max-model-len", 64) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    import openai

    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as official:
        yield official
