"""A conversation that grows keeps the ids of transformers, though most of them are remembered."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.conversations import TOOLS
from support.programs import ROOT
from support.server import TINY, Server
from support.templates import real_template
from text.tokenizer import real_tokenizers
from text.tokenizer.hard_texts import hard_texts

CODE = (ROOT / "src" / "server" / "api.cpp").read_text()
HARD = hard_texts(300)
MODELS = {"Qwen3.5": real_tokenizers.qwen3_5, "Llama 3.1": real_tokenizers.llama_3}


def draw_text(chance):
    start = chance.randrange(len(CODE))
    length = chance.choice([20, 200, 5000 if chance.random() < 0.2 else 50])
    return "x" + chance.choice(HARD) + CODE[start : start + length]


def histories(chance):
    """Ever longer, up to more messages than one thread renders alone, and then cut short."""
    messages = [{"role": "system", "content": draw_text(chance)}]
    for turn in range(6):
        messages.append({"role": "user", "content": draw_text(chance)})
        for _ in range(chance.randint(0, 5) + 20 * (turn % 2)):
            function = {"name": "zzfind", "arguments": {"key": draw_text(chance)}}
            call = {"id": f"call{len(messages)}", "type": "function", "function": function}
            answer = {"content": "", "reasoning_content": draw_text(chance), "tool_calls": [call]}
            messages.append({"role": "assistant", **answer})
            messages.append(
                {"role": "tool", "content": draw_text(chance), "tool_call_id": call["id"]}
            )
        yield list(messages)
        messages.append({"role": "assistant", "content": draw_text(chance)})
        if turn == 2:
            messages[0] = {"role": "system", "content": messages[0]["content"] + " More."}
    questions = [place for place, message in enumerate(messages) if message["role"] == "user"]
    yield [messages[0], *messages[questions[3] : -1]]


@pytest.mark.parametrize("name", MODELS)
def test_growing_chats_have_the_ids_of_transformers(model, tmp_path, name):
    from transformers import PreTrainedTokenizerFast

    reference = PreTrainedTokenizerFast(
        tokenizer_object=MODELS[name](), bos_token="<|begin_of_text|>"
    )
    reference.chat_template = real_template(name)
    reference.save_pretrained(tmp_path)
    with open(f"{model}/config.json") as file:
        config = json.load(file) | {"vocab_size": 152_064, "hidden_size": 144}
    (tmp_path / "config.json").write_text(json.dumps(config))

    cases = []
    for seed in (0, 1):
        for messages in histories(random.Random(seed)):
            text = reference.apply_chat_template(
                messages, tools=TOOLS, add_generation_prompt=True, tokenize=False
            )
            cases.append((messages, reference.encode(text, add_special_tokens=False)))
    assert max(len(messages) for messages, _ in cases) > 128

    with Server(tmp_path, *TINY) as server, ThreadPoolExecutor(3) as pool:

        def converse(salt):
            for place, (messages, wanted) in enumerate(cases):
                reply = server.post("/tokenize", messages=messages, tools=TOOLS, cache_salt=salt)
                assert reply["tokens"] == wanted, place
                if salt is None and place == len(cases) // 2:
                    server.post("/reset_prefix_cache")

        list(pool.map(converse, [None, "ours", "ours"]))
