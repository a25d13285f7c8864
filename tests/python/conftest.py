import sys

import pytest

from python.scripts import PACKAGE_ROOT, TINY_KEYWORDS
from support.programs import real_model_folder

sys.path.insert(0, str(PACKAGE_ROOT))


@pytest.fixture(scope="session")
def model():
    return str(real_model_folder())


@pytest.fixture(scope="session")
def llm(model):
    """The real model's tokenizer and template, on one random layer."""
    from sailfin import LLM

    with LLM(model, **TINY_KEYWORDS) as loaded:
        yield loaded
