"""The templates of real models, against transformers wherever it shows the whole chat."""

import json

import pytest

from support.programs import real_model_folder
from support.templates import TEMPLATES, real_template


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tool(name, description, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def call(call_id, name, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


TOOLS = [
    tool(
        "forecast",
        'The <b>weather</b> & "tides"\nin a town’s harbour',
        town={"type": "string", "description": "Such as Tromsø"},
        days={"type": "integer", "description": "How far", "minimum": 1, "default": None},
        unit={"type": "string", "description": "Scale", "enum": ["°C", "°F"]},
        hours={"type": "array", "description": "When", "items": {"type": "number"}},
    ),
    tool("ring_bell", "Rings"),
]
FORECAST = call(
    "abcDEF123", "forecast", town="Tromsø", hours=[1, 2.5e-7], deep={"it's": [None, True, {}]}
)
SYSTEM = say("system", " Be brief.\n")
QUESTION = say("user", '\u3000雪 🦀 "quoted" {{ braces }} \\n\n')
HISTORY = [QUESTION, say("assistant", " Yes. "), say("user", "And?")]
REASONED = say("assistant", "Seven.", reasoning_content="\n3 + 4\n", reasoning="\n3 + 4\n")
ONE_CALL = [
    QUESTION,
    say("assistant", "", tool_calls=[FORECAST]),
    say("tool", '{"wind": 9}', tool_call_id="abcDEF123", name="forecast"),
]
TWO_CALLS = [
    QUESTION,
    say(
        "assistant",
        "Let me look.",
        tool_calls=[FORECAST, call("xyzXYZ789", "ring_bell", how="loudly")],
    ),
    say("tool", "Windy", tool_call_id="abcDEF123"),
    say("tool", "Rung", tool_call_id="xyzXYZ789"),
]
PROMPT = {"add_generation_prompt": True}
CHATS = [
    {"conversation": [QUESTION], **PROMPT},
    {"conversation": [QUESTION], "enable_thinking": False, **PROMPT},
    {"conversation": [say("user", "")]},
    {"conversation": [SYSTEM]},
    {"conversation": [SYSTEM, *HISTORY], **PROMPT},
    {"conversation": [QUESTION, QUESTION], **PROMPT},
    {"conversation": HISTORY[:2]},
    {"conversation": HISTORY[:2], "continue_final_message": True},
    {"conversation": [QUESTION, REASONED]},
    {"conversation": [QUESTION, REASONED, QUESTION], **PROMPT},
    {"conversation": [QUESTION, say("assistant", "<think>\nHm\n</think>\n\nNo."), QUESTION]},
    {"conversation": [QUESTION], "tools": [], **PROMPT},
    {"conversation": [SYSTEM, *HISTORY], "tools": TOOLS, **PROMPT},
    {"conversation": ONE_CALL, "tools": TOOLS, **PROMPT},
    {"conversation": [SYSTEM, *ONE_CALL, *HISTORY[1:]], "tools": TOOLS, **PROMPT},
    {"conversation": TWO_CALLS, "tools": TOOLS, **PROMPT},
    {"conversation": ONE_CALL, "tools": TOOLS, "builtin_tools": ["search"], "date_string": "Today"},
]


# One from each message, call and tool of those chats, and from no template.
WORDS = ["Be brief", "quoted", " Yes.", "And?", "Seven", "deep", "wind", "Let me look", "Windy"]
WORDS += ["Rung", "loudly", "harbour"]


def shows_all(text, chat):
    sent = json.dumps(chat)
    return text is not None and all(word.strip() in text for word in WORDS if word in sent)


def as_sent_by_a_client(chat):
    """Over the API, tool arguments are JSON text and empty content beside them is null."""
    chat = json.loads(json.dumps(chat))
    for message in chat["conversation"]:
        for entry in message.get("tool_calls", []):
            entry["function"]["arguments"] = json.dumps(entry["function"]["arguments"])
            message["content"] = message["content"] or None
    return chat


def expected_texts(tokenizer):
    """None stands for a chat that transformers refuses."""
    for chat in CHATS:
        try:
            yield tokenizer.apply_chat_template(**chat, tokenize=False)
        except Exception:
            yield None


def check(probe, folder, tokenizer):
    before = list(expected_texts(tokenizer))
    results = probe.run(folder, [as_sent_by_a_client(chat) for chat in CHATS])
    # Some templates print the date, which may change in between.
    after = list(expected_texts(tokenizer))
    assert any(before), "transformers renders none of the chats"
    assert isinstance(results, list), results
    for chat, result, early, late in zip(CHATS, results, before, after, strict=True):
        if shows_all(early, chat):
            assert result.get("text") in (early, late), (result, chat)
        else:
            assert shows_all(result.get("text"), chat) or ("error" in result and not early), chat


@pytest.mark.parametrize("model", TEMPLATES)
def test_real_template_matches_transformers(probe, reference, model):
    config = {"chat_template": real_template(model), "bos_token": "<s>", "eos_token": "</s>"}
    folder = probe.folder({"tokenizer_config.json": config})
    check(probe, folder, reference(folder))


def test_real_model_folder_matches_transformers(probe):
    from transformers import AutoTokenizer

    folder = real_model_folder()
    check(probe, folder, AutoTokenizer.from_pretrained(folder))
