"""Conversations in every shape that OpenAI's API or vLLM takes.

Each word that begins with "zz" must reach the model.
"""

import json
import re


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(name, arguments, **fields):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"type": "function", "function": {"arguments": text, "name": name}, **fields}


def text(words):
    return {"type": "text", "text": words}


def words_of(chat):
    return set(re.findall(r"zz[a-z]+", json.dumps(chat)))


KEY = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Does", "parameters": KEY}}
    for name in ("zzfind", "zzopen")
]
SYSTEM = say("system", "zzrule")
DEVELOPER = say("developer", "zzstyle")
ASK = say("user", "zzask")
ANSWER = say("assistant", "zzanswer")
AGAIN = say("user", "zzagain")
FIND = call("zzfind", {"key": "zzwhat"}, id="call_0123456789abcdef01234567")
OPEN = call("zzopen", {"key": "zzwhich"}, id="toolu_01")
FOUND = say("tool", "zzfound", tool_call_id=FIND["id"])
OPENED = say("tool", [text("zzopened"), text("zzwide")], tool_call_id=OPEN["id"])


def calling(*calls, content=None, **fields):
    return say("assistant", content, tool_calls=list(calls), **fields)


PLAIN = {
    "developer": [DEVELOPER, ASK],
    "system and developer": [SYSTEM, DEVELOPER, ASK],
    "two developers and two users": [DEVELOPER, say("developer", "zzmore"), ASK, AGAIN],
    "two systems": [SYSTEM, say("system", "zzmore"), ASK],
    "late system": [SYSTEM, ASK, ANSWER, say("system", "zzlate"), AGAIN],
    "late developer": [ASK, ANSWER, DEVELOPER, AGAIN],
    "system last": [ASK, SYSTEM],
    "system alone": [SYSTEM],
    "system and history": [SYSTEM, ASK, ANSWER, AGAIN],
    "greeting": [SYSTEM, ANSWER, ASK],
    "two answers": [ASK, ANSWER, say("assistant", "zzmore"), AGAIN],
    "parts": [
        say("system", [text("zzrule"), text("zzmore")]),
        say("user", [text("zzask"), "zzbare", {"type": "input_text", "text": "zzinput"}]),
        say("assistant", [{"type": "thinking", "thinking": "zzhm"}, text("zzanswer")]),
        AGAIN,
    ],
    "refusal": [ASK, say("assistant", None, refusal="zzno"), AGAIN],
    "refusal beside content": [ASK, {**ANSWER, "refusal": "zzno"}, AGAIN],
    "refusal part": [ASK, say("assistant", [{"type": "refusal", "refusal": "zzno"}]), AGAIN],
    "only reasoning": [ASK, say("assistant", None, reasoning="Hm"), AGAIN],
    "empty answer": [ASK, say("assistant", ""), AGAIN],
    "speakers": [{**ASK, "name": "zzada"}, ANSWER, {**AGAIN, "name": "zzbob"}],
}
WITH_TOOLS = {
    "tools": [ASK],
    "system and tools": [SYSTEM, ASK],
    "call": [SYSTEM, ASK, calling(FIND), FOUND],
    "call, answered": [SYSTEM, ASK, calling(FIND), FOUND, ANSWER, AGAIN],
    "two calls": [ASK, calling(FIND, OPEN), OPENED, FOUND],
    "text and call": [ASK, calling(FIND, content="zzlooking", reasoning="Hm"), FOUND],
    "texts and calls, answered": [
        *(DEVELOPER, ASK, calling(FIND, content="zzlooking"), FOUND),
        *(calling(OPEN, content="zzopening"), OPENED, ANSWER, AGAIN),
    ],
    "user after result": [ASK, calling(FIND), FOUND, AGAIN],
    "call without result": [ASK, calling(FIND), AGAIN],
    "result without call": [SYSTEM, FOUND, ANSWER, AGAIN],
    "call without id": [ASK, calling(call("zzfind", {})), say("tool", "zzfound")],
    "call cut off": [ASK, calling(call("zzfind", '{"key": "zzcut', id=FIND["id"])), FOUND],
    "function_call": [
        ASK,
        say("assistant", None, function_call=FIND["function"]),
        say("function", "zzfound", name="zzfind"),
    ],
}
CHATS = {
    **{name: {"conversation": messages} for name, messages in PLAIN.items()},
    **{name: {"conversation": messages, "tools": TOOLS} for name, messages in WITH_TOOLS.items()},
    "call, but no tools": {"conversation": [ASK, calling(FIND), FOUND]},
    "bare tool": {"conversation": [ASK], "tools": [{"function": {"name": "zzfind"}}]},
    "documents": {"conversation": [ASK], "documents": [{"title": "Note", "text": "zznote"}]},
}
