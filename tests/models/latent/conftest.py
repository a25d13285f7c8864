import pytest

from support import latent
from support.checkpoints import write_checkpoint
from support.families import FAMILIES, with_settings


@pytest.fixture(scope="session")
def with_mtp(tmp_path_factory):
    folder = write_checkpoint(FAMILIES["deepseek_v3"], tmp_path_factory.mktemp("deepseek"))
    return latent.add_mtp(folder)


# These two hold the folders `quantized` and `dequantized`.
@pytest.fixture(scope="session")
def deepseek(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fp8")
    recipe = with_settings("deepseek_v3", **latent.BLOCK_WIDTHS)
    return latent.write_deepseek(latent.add_mtp(write_checkpoint(recipe, folder / "base")), folder)


@pytest.fixture(scope="session")
def kimi(tmp_path_factory):
    folder = tmp_path_factory.mktemp("int4")
    recipe = with_settings("deepseek_v3", **latent.BLOCK_WIDTHS, n_group=1, topk_group=1)
    return latent.write_kimi(write_checkpoint(recipe, folder / "base"), folder)
