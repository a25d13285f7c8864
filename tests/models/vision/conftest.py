import functools

import pytest
from PIL import Image

from support.pictures import resize_rows_first
from support.vision import VisionReference, processor_of, serve, write_seer


@pytest.fixture(autouse=True)
def same_pixels(monkeypatch):
    monkeypatch.setattr(Image.Image, "resize", resize_rows_first)


@pytest.fixture(scope="package")
def seer(tmp_path_factory):
    return functools.cache(lambda name: write_seer(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="package")
def reference(seer):
    return functools.cache(lambda name: VisionReference(seer(name)))


@pytest.fixture(scope="package")
def processor():
    return functools.cache(processor_of)


@pytest.fixture(scope="package")
def qwen(seer):
    with serve(seer("qwen3_vl")) as server:
        yield server
