import pytest

from support.grammars import Probe


@pytest.fixture(scope="module")
def probe():
    with Probe() as running:
        yield running
