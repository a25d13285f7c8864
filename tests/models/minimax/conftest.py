import pytest

from support.minimax import write_released


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A checkpoint in the released layout, without near ties. Tests only read it."""
    return write_released(tmp_path_factory.mktemp("minimax"))


@pytest.fixture(scope="session")
def with_near_ties(tmp_path_factory):
    """The same with random routers and indexers, for float32."""
    return write_released(tmp_path_factory.mktemp("minimax-random"), has_near_ties=True)
