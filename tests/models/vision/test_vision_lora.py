"""An adapter of the language model, on prompts with images, against peft."""

import pytest
import transformers

from support.adapters import lora_flags, with_adapter, write_adapter
from support.pictures import picture, user
from support.vision import see, serve


@pytest.mark.parametrize("name", ["idefics3", "qwen3_vl", "gemma4"])
def test_it_shares_the_towers_features_and_no_page(seer, reference, processor, name, tmp_path):
    adapter = write_adapter(seer(name), tmp_path, kind=transformers.AutoModelForImageTextToText)
    chat = [user("Look: ", picture(333, 217), "What is it? Say it in a few words.")]
    with serve(seer(name), *lora_flags({"tuned": adapter})) as server:
        see(server, processor(name), chat)
        encoded = server.info()["encoded_image_tokens"]
        (seen,) = see(server, processor(name), chat, model="tuned")
        assert seen.cached_tokens == 0 and server.info()["encoded_image_tokens"] == encoded
    with_adapter(reference(name), adapter).check([seen])
