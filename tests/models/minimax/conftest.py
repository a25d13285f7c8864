import pytest

from support.checkpoints import edit_tensors
from support.minimax import edited, write_released


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A checkpoint in the released layout, without near ties. Tests only read it."""
    return write_released(tmp_path_factory.mktemp("minimax"))


@pytest.fixture(scope="session")
def with_near_ties(tmp_path_factory):
    """The same with random routers and indexers, for float32."""
    return write_released(tmp_path_factory.mktemp("minimax-random"), has_near_ties=True)


@pytest.fixture(scope="session")
def two_layers(released, tmp_path_factory):
    def drop_layers(tensors):
        for name in [name for name in tensors if ".layers.2." in name or ".layers.3." in name]:
            del tensors[name]

    sparse = dict.fromkeys(["sparse_attention_freq", "sparse_disable_index_value"], (0, 1))
    target = tmp_path_factory.mktemp("minimax-short") / "model"
    folder = edited(released, target, sparse, num_hidden_layers=2, moe_layer_freq=[0, 1])
    edit_tensors(folder / "model.safetensors", drop_layers)
    return folder
