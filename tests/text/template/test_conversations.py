"""All that a client sent reaches the model, or the request is refused."""

import pytest

from support.conversations import (
    AGAIN,
    ANSWER,
    ASK,
    CHATS,
    DEVELOPER,
    FIND,
    FOUND,
    OPEN,
    OPENED,
    SYSTEM,
    TOOLS,
    calling,
    say,
    words_of,
)
from support.templates import TEMPLATES, real_template

pytestmark = pytest.mark.known_fault

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
PROMPT = {"add_generation_prompt": True, **TOKENS}
# These templates have a syntax for calls, which the model should also see in its history.
NATIVE_CALLS = {
    "Llama 3.1": '{"name": "zzfind", "parameters": ',
    "Llama 3.2": '{"name": "zzfind", "parameters": ',
    "Mistral, tokenizer v3": '[{"name": "zzfind", "arguments": ',
    "Mistral Nemo": '[TOOL_CALLS][{"name": "zzfind", "arguments": ',
    "Mistral Small 3.2": "[TOOL_CALLS]zzfind",
    "Qwen2.5": '<tool_call>\n{"name": "zzfind"',
    "Qwen3": '<tool_call>\n{"name": "zzfind"',
    "Qwen3 Coder": "<function=zzfind>",
    "DeepSeek-R1 Llama": "<｜tool▁sep｜>zzfind",
    "MiniMax-M2": '<invoke name="zzfind">',
    "MiniMax-M3": '<invoke name="zzfind">',
    "SmolLM3": '<tool_call>\n{"name": "zzfind"',
    "Gemma 4": "<|tool_call>call:zzfind{",
    "Gemma 4, later": "<|tool_call>call:zzfind{",
}


@pytest.mark.parametrize("model", TEMPLATES)
def test_every_shape_of_conversation_reaches_the_model(probe, model):
    folder = probe.folder({"chat_template.jinja": real_template(model)})
    # This template is the one that Hermes keeps for requests with tools.
    chats = {name: chat for name, chat in CHATS.items() if "tools" in chat or model != "Hermes 3"}
    results = probe.run(folder, [{**chat, **PROMPT} for chat in chats.values()])
    for (name, chat), result in zip(chats.items(), results, strict=True):
        assert "text" in result, (name, result)
        assert {word for word in words_of(chat) if word not in result["text"]} == set(), name
        if any(message.get("tool_calls") for message in chat["conversation"]):
            assert NATIVE_CALLS.get(model, "") in result["text"], name


def retold(*messages):
    return [say("system", "zzrule\n\nzzstyle"), *messages]


def parsed(call, **fields):
    function = {"name": call["function"]["name"], "arguments": {"key": fields.pop("key")}}
    return {**call, "function": function, **fields}


FIND_PARSED = parsed(FIND, key="zzwhat")
OPEN_PARSED = parsed(OPEN, key="zzwhich")


@pytest.mark.parametrize(
    ("model", "sent", "meant"),
    [
        ("Qwen3", [DEVELOPER, ASK], [say("system", "zzstyle"), ASK]),
        ("SmolLM2", [SYSTEM, DEVELOPER, ASK], retold(ASK)),
        ("Qwen3", [ASK, ANSWER, DEVELOPER, AGAIN], [ASK, ANSWER, say("system", "zzstyle"), AGAIN]),
        ("gpt-oss", [DEVELOPER, ASK], [DEVELOPER, ASK]),
        ("Qwen3.5", [SYSTEM, ASK, ANSWER, DEVELOPER, AGAIN], retold(ASK, ANSWER, AGAIN)),
        ("MiniMax-M3", [SYSTEM, ASK, DEVELOPER], retold(ASK)),
        ("Llama 2", [ASK, AGAIN], [say("user", "zzask\n\nzzagain")]),
        ("Qwen2", [ASK, say("assistant", None, refusal="no")], [ASK, say("assistant", "no")]),
        ("SmolVLM", [ASK], [say("user", [{"type": "text", "text": "zzask"}])]),
        (
            "Llama 3.1",
            [ASK, calling(FIND, OPEN), {**OPENED, "content": "Open"}, FOUND],
            [ASK, calling(FIND_PARSED), FOUND, calling(OPEN_PARSED), say("tool", "Open")],
        ),
        (
            "Llama 3.1",
            [ASK, calling(FIND, content="zzanswer"), FOUND],
            [ASK, ANSWER, calling(FIND_PARSED), FOUND],
        ),
    ],
)
def test_a_chat_is_changed_no_more_than_its_template_needs(probe, reference, model, sent, meant):
    template = real_template(model)
    expected = reference(probe.folder({})).apply_chat_template(
        meant, chat_template=template, tokenize=False, **PROMPT
    )
    assert probe.render(template, sent, **PROMPT) == {"text": expected}


def test_calls_and_results_keep_their_pairs_under_shorter_ids(probe):
    chat = [ASK, calling(FIND, OPEN), OPENED, FOUND]
    text = probe.render(real_template("Mistral Small 3.2"), chat, tools=TOOLS, **PROMPT)["text"]
    for name, result in [("zzfind", "zzfound"), ("zzopen", "zzopened")]:
        short_id = text.partition(f"{name}[CALL_ID]")[2][:9]
        assert f"[TOOL_RESULTS]{short_id}[TOOL_CONTENT]{result}" in text


def test_a_repaired_chat_can_be_continued(probe):
    chat = [ASK, AGAIN, SYSTEM, say("assistant", "It is")]
    result = probe.render(real_template("Llama 2"), chat, continue_final_message=True, **TOKENS)
    assert result["text"].endswith("zzrule\n<</SYS>>\n\nzzask\n\nzzagain [/INST] It is")


@pytest.mark.parametrize(
    ("message", "field"),
    [
        # The text occurs in the prompt all the same.
        (say("narrator", "user"), "messages[1]"),
        ({**DEVELOPER, "tools": TOOLS}, "messages[1].tools[0]"),
        (say("assistant", None, audio={"id": "a"}), "messages[1].audio"),
    ],
)
def test_what_cannot_be_shown_is_refused(probe, message, field):
    result = probe.render(real_template("Qwen3"), [ASK, message, AGAIN], **PROMPT)
    assert (result["field"], field in result["error"]) == (field, True)
