"""Every way to send images gives the reply that a chat completion does."""

import json
import subprocess
import sys

import numpy as np
import pytest

from python.scripts import PACKAGE_ROOT
from support.pictures import base64_of, file_of, image_part, picture, url_of, user
from support.programs import program
from support.server import DEVICE, sailfin
from support.templates import real_template
from support.vision import DTYPE, process, processor_of, serve

CHAT = "/v1/chat/completions"
FIRST, SECOND = picture(150, 97), picture(70, 130, seed=1)
GREEDY = {"temperature": 0, "max_tokens": 24}
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
QUESTION = [user(FIRST, SECOND, "Well?")]
AGENT = [
    user(FIRST, "Go"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    user("Seen", SECOND) | {"role": "tool", "tool_call_id": "c1"},
    user(FIRST, "Well?"),
]


def answer(server, messages):
    reply = server.post(CHAT, messages=messages, **GREEDY)
    return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]


@pytest.fixture(scope="module")
def expected(qwen):
    text, _ = answer(qwen, QUESTION)
    assert text.strip() and text != answer(qwen, [user(SECOND, FIRST, "Well?")])[0]
    return text


def test_responses(qwen):
    def parts(*pieces):
        return [
            {"type": "input_text", "text": piece}
            if isinstance(piece, str)
            else {"type": "input_image", "image_url": url_of(piece), "detail": "auto"}
            for piece in pieces
        ]

    items = [
        {"role": "user", "content": parts(FIRST, "Go")},
        {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": parts("Seen", SECOND)},
        {"role": "user", "content": parts(FIRST, "Well?")},
    ]
    reply = qwen.post("/v1/responses", input=items, temperature=0, max_output_tokens=24)
    text = reply["output"][-1]["content"][0]["text"]
    assert (text, reply["usage"]["input_tokens"]) == answer(qwen, AGENT)


def test_messages(qwen):
    def block(image):
        source = {"type": "base64", "media_type": "image/png", "data": base64_of(image)}
        return {"type": "image", "source": source}

    def text(words):
        return {"type": "text", "text": words}

    result = {"type": "tool_result", "tool_use_id": "c1", "content": [text("Seen"), block(SECOND)]}
    linked = {"type": "image", "source": {"type": "url", "url": url_of(FIRST)}}
    call = {"type": "tool_use", "id": "c1", "name": "look", "input": {}}
    messages = [
        {"role": "user", "content": [block(FIRST), text("Go")]},
        {"role": "assistant", "content": [call]},
        # The result goes first in the prompt, and takes its image along.
        {"role": "user", "content": [linked, result, text("Well?")]},
    ]
    reply = qwen.post("/v1/messages", messages=messages, **GREEDY)
    count = qwen.post("/v1/messages/count_tokens", messages=messages)["input_tokens"]
    assert (reply["content"][0]["text"], count) == answer(qwen, AGENT)


def test_run_batch(seer, expected, tmp_path):
    bodies = {"good": QUESTION, "broken": [user(b"GIF89a", "?")]}
    lines = [
        json.dumps(
            {"custom_id": name, "method": "POST", "url": CHAT, "body": {"messages": chat, **GREEDY}}
        )
        for name, chat in bodies.items()
    ]
    (tmp_path / "in").write_text("\n".join(lines))
    flags = ["--device", DEVICE, "--dtype", DTYPE, "--num-gpu-blocks-override", 64]
    sailfin("run-batch", seer("qwen3_vl"), *flags, "-i", tmp_path / "in", "-o", tmp_path / "out")
    results = map(json.loads, (tmp_path / "out").read_text().strip().split("\n"))
    replies = {result["custom_id"]: result["response"] for result in results}
    assert replies["good"]["body"]["choices"][0]["message"]["content"] == expected
    assert replies["broken"]["status_code"] == 400


def test_terminal(qwen, tmp_path):
    paths = [tmp_path / "first one.png", tmp_path / "second one.png"]
    for path, image in zip(paths, (FIRST, SECOND), strict=True):
        image.save(path)

    def chat(*flags, typed=""):
        command = [program("sailfin"), "chat", "--url", qwen.url, "--temperature=0", *flags]
        return subprocess.run(
            [*command, "--max-tokens=24"], input=typed.encode(), capture_output=True
        )

    quick = chat("-q", "Well?", "--image", *paths)
    escaped = str(paths[1]).replace(" ", "\\ ")
    typed = chat(typed=f"/image '{paths[0]}' \n/image {escaped}\nWell?\n")
    assert quick.returncode == typed.returncode == 0
    assert quick.stdout == typed.stdout != chat("-q", "Well?", "--image", *paths[::-1]).stdout
    assert b"is no JPEG, PNG, WebP or GIF" in chat(typed=f"/image {__file__}\n").stderr


def test_python(seer, processor, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(PACKAGE_ROOT), *sys.path])
    from sailfin import LLM, SamplingParams

    FIRST.save(tmp_path / "first.png")
    text = processor("qwen3_vl").apply_chat_template(QUESTION, tokenize=False)
    parts = [{"type": "image_pil", "image_pil": FIRST}, {"type": "image", "image": SECOND}]
    chats = [QUESTION, [{"role": "user", "content": [*parts, {"type": "text", "text": "Well?"}]}]]
    images = [[tmp_path / "first.png", file_of(SECOND)], [np.asarray(FIRST), url_of(SECOND)]]
    params = SamplingParams(**GREEDY)
    settings = {"num_gpu_blocks_override": 64, "allowed_media_domains": ["a.test", "b.test"]}
    with LLM(seer("qwen3_vl"), device=DEVICE, dtype=DTYPE, **settings) as llm:
        prompts = [{"prompt": text, "multi_modal_data": {"image": each}} for each in images]
        results = [*llm.generate(prompts, params), *llm.chat(chats, params)]
        assert [result.outputs[0].text for result in results] == [expected] * 4
        ids = process(processor("qwen3_vl"), QUESTION)["input_ids"][0].tolist()
        assert results[0].prompt_token_ids == ids
        with pytest.raises(ValueError, match="but the number of images is 1"):
            llm.generate({"prompt": text, "multi_modal_data": {"image": FIRST}})
        with pytest.raises(ValueError, match="only key is image"):
            llm.generate({"prompt": text, "multi_modal_data": {"video": []}})


@pytest.mark.parametrize(
    ("name", "template", "shows_tool_images"),
    [
        ("qwen3_5", "Qwen3.5", True),
        ("minimax_m3", "MiniMax-M3", True),
        ("gemma4", "Gemma 4, later", True),
        ("gemma4", "Gemma 4", False),
        ("idefics3", "SmolVLM", False),
    ],
)
def test_real_templates(seer, name, template, shows_tool_images):
    def as_transformers_takes_them(messages):
        call = CALL | {"function": {"name": "look", "arguments": {}}}
        return [
            each | {"tool_calls": [call]} if "tool_calls" in each else each for each in messages
        ]

    text = real_template(template)
    processor = processor_of(name, text)
    image_token = processor.image_token_id
    with serve(seer(name), "--chat-template", text) as server:
        question = [user(FIRST, "And ", SECOND, " this?")]
        tokens = server.post("/tokenize", messages=question)["tokens"]
        assert tokens == process(processor, question)["input_ids"][0].tolist()
        of_agent = server.post("/tokenize", messages=AGENT)["tokens"]
        if shows_tool_images:
            wanted = process(processor, as_transformers_takes_them(AGENT))["input_ids"][0]
            assert of_agent == wanted.tolist()
        else:
            all_three = server.post("/tokenize", messages=[user(FIRST, SECOND, FIRST)])["tokens"]
            assert of_agent.count(image_token) == all_three.count(image_token)


@pytest.mark.known_fault
@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"messages": [user("<|image_pad|>")]}, "do not type the placeholder"),
        ({"messages": [user(FIRST, "<|image_pad|>")]}, "has 2 of the model's placeholder"),
        (
            {"messages": [user(FIRST, file_of(FIRST)[:99])]},
            "image 2 cannot be used, because it is a broken PNG",
        ),
        ({"messages": [user(picture(900, 4))]}, "no side that is over 200 times the other"),
        ({"messages": [user(*[picture(384, 384)] * 4)]}, "maximum context length is 512"),
        ({"messages": [user(*[picture(1, 1)] * 257)]}, "--limit-mm-per-prompt allows 256"),
        ({"messages": [user(FIRST) | {"role": "system"}]}, "only from the user or a tool"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "needs either a URL"),
        ({"messages": [{"role": "user", "content": [{"type": "video_url"}]}]}, "video and audio"),
        (
            {"messages": [{"role": "user", "content": [image_part("cat.png")]}]},
            "must start with data:",
        ),
        ({"messages": QUESTION, "truncate_prompt_tokens": 20}, "cannot be truncated"),
        ({"messages": QUESTION, "mm_processor_kwargs": {"max_pixels": 9}}, "--mm-processor-kwargs"),
    ],
)
def test_bad_requests(qwen, fields, reason):
    response = qwen.http.post(CHAT, json=fields)
    assert response.status_code == 400 and reason in response.json()["error"]["message"]


def test_no_text_can_pass_for_the_mark_of_an_image(qwen):
    body = b'{"messages": [{"role": "user", "content": "a\xffb"}]}'
    response = qwen.http.post(CHAT, content=body, headers={"content-type": "application/json"})
    assert response.status_code == 400 and "JSON" in response.text
