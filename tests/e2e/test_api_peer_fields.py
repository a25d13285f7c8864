"""Every field of vLLM's, SGLang's and OpenAI's requests is honoured, harmless or refused by name.

Their types are read as source text, so that nothing of theirs needs to be installed.
"""

import ast
import contextlib
import dataclasses
import sys
from pathlib import Path

import openai
import pytest

from support.packages import peer_file
from support.programs import ROOT

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
MESSAGES = [{"role": "user", "content": "Hello"}]
GOOD = {
    CHAT: {"messages": MESSAGES, "max_tokens": 1},
    COMPLETIONS: {"prompt": "Hello", "max_tokens": 1},
    "/generate": {"text": "Hello", "sampling_params": {"max_new_tokens": 1}},
    "/tokenize": {"messages": MESSAGES},
    "/detokenize": {"tokens": [7]},
}
# What a body needs for the fields within these to be read.
BESIDE = {
    "stream_options": {"stream": True},
    "structured_outputs": {"structured_outputs": {"regex": "a"}},
    "sampling_params": {},
}
FITS_NO_FIELD = [[[None]]]

# Whatever these say, the reply would be the same.
HARMLESS = {
    "a label, or for the operator": """
        user safety_identifier metadata store service_tier session_id conversation_id rid
        custom_labels log_metrics no_logs external_trace_header received_time http_worker_ipc""",
    "about speed": """
        prediction prompt_cache_key prompt_cache_options prompt_cache_retention kv_hints
        routed_dp_rank routing_key""",
    "about how a stream is cut or padded": "stream_interval stream_reasoning include_obfuscation",
    "the text is what the tokenizer decodes": "spaces_between_special_tokens",
    "an object that lists its properties gets no others": "disable_additional_properties",
    "only for images, beside which those that change them are refused, or for video and audio": """
        media_io_kwargs mm_processor_kwargs mm_payload return_mm_kwargs images_config video_config
        max_dynamic_patch min_dynamic_patch image_max_dynamic_patch video_max_dynamic_patch
        use_audio_in_video doc_split_options mm_hashes mm_routing_labels mm_content_hashes
        need_wait_for_mm_inputs num_items_assigned encoder_urls""",
    "only beside another field that is refused": """
        routed_experts_prompt_start routed_experts_start_len sampling_logprobs_mode
        return_flat_raw_top_logprobs_b64 return_flat_raw_sampling_mask_b64""",
}
HARMLESS_FIELDS = {name for names in HARMLESS.values() for name in names.split()}
# No template gets these, so a chat's prompt is the same without them.
HARMLESS_IN_TOKENIZE = {"response_format", "tool_choice", "prompt"}
# SGLang fills these in by itself.
NO_CLIENT_SENDS = {"stop_str_max_len", "stop_regex_max_len", "is_normalized", "ebnf_full_assistant"}


def source_of(package, member):
    if package == "openai":
        return (Path(openai.__file__).parent / member).read_text()
    return peer_file(package, member).read_text()


def default_of(value):
    """None unless it is a literal, alone or as that of a `Field`."""
    if isinstance(value, ast.Call):
        named = [keyword.value for keyword in value.keywords if keyword.arg == "default"]
        value = next(iter(value.args + named), None)
    with contextlib.suppress(ValueError):
        return ast.literal_eval(value)


def fields_of(package, member, name):
    """The public fields of a class and of its bases in that file, with their defaults."""
    classes = {
        node.name: node
        for node in ast.parse(source_of(package, member)).body
        if isinstance(node, ast.ClassDef)
    }

    def collect(node):
        fields = {}
        for base in map(ast.unparse, node.bases):
            fields |= collect(classes[base]) if base in classes else {}
        own = [line for line in node.body if isinstance(line, ast.AnnAssign)]
        return fields | {line.target.id: default_of(line.value) for line in own}

    fields = {key: value for key, value in collect(classes[name]).items() if key[0] != "_"}
    assert fields
    return fields


VLLM_TOKENIZE = ("vllm", "entrypoints/serve/tokenize/protocol.py")
SGLANG = ("sglang", "srt/entrypoints/openai/protocol.py")
# The route, the field that holds the object if it is not the body, and the type.
TYPES = [
    (CHAT, None, "vllm", "entrypoints/openai/chat_completion/protocol.py", "ChatCompletionRequest"),
    (CHAT, None, *SGLANG, "ChatCompletionRequest"),
    (CHAT, None, "openai", "types/chat/completion_create_params.py", "CompletionCreateParamsBase"),
    (COMPLETIONS, None, "vllm", "entrypoints/openai/completion/protocol.py", "CompletionRequest"),
    (COMPLETIONS, None, *SGLANG, "CompletionRequest"),
    (
        COMPLETIONS,
        None,
        "openai",
        "types/completion_create_params.py",
        "CompletionCreateParamsBase",
    ),
    (CHAT, "stream_options", "vllm", "entrypoints/generate/base/protocol.py", "StreamOptions"),
    (COMPLETIONS, "stream_options", *SGLANG, "StreamOptions"),
    (
        CHAT,
        "stream_options",
        "openai",
        "types/chat/chat_completion_stream_options_param.py",
        "ChatCompletionStreamOptionsParam",
    ),
    (CHAT, "structured_outputs", "vllm", "sampling_params.py", "StructuredOutputsParams"),
    ("/generate", None, "sglang", "srt/managers/io_struct.py", "GenerateReqInput"),
    ("/generate", "sampling_params", "sglang", "srt/sampling/sampling_params.py", "SamplingParams"),
    ("/tokenize", None, *VLLM_TOKENIZE, "TokenizeChatRequest"),
    ("/tokenize", None, *SGLANG, "TokenizeRequest"),
    ("/detokenize", None, *VLLM_TOKENIZE, "DetokenizeRequest"),
    ("/detokenize", None, *SGLANG, "DetokenizeRequest"),
]
each_type = pytest.mark.parametrize(
    ("route", "holder", "package", "member", "name"),
    TYPES,
    ids=[f"{package}-{route}-{name}" for route, _, package, _, name in TYPES],
)


def body_with(route, holder, fields):
    if holder is None:
        return GOOD[route] | fields
    body = GOOD[route] | BESIDE[holder]
    return body | {holder: body.get(holder, {}) | fields}


@each_type
def test_no_field_that_matters_is_ignored(tiny, route, holder, package, member, name):
    """A field that is read or refused gives an error for a value of no type."""
    ignored = set()
    for field in fields_of(package, member, name):
        response = tiny.http.post(route, json=body_with(route, holder, {field: FITS_NO_FIELD}))
        if response.status_code == 200:
            ignored.add(field)
        else:
            assert response.status_code == 400, response.text
            assert field in response.text or "input_ids" in response.text, response.text
    harmless = HARMLESS_FIELDS | (HARMLESS_IN_TOKENIZE if route == "/tokenize" else set())
    assert ignored - harmless == set()


@each_type
def test_their_defaults_are_accepted(tiny, route, holder, package, member, name):
    """As a client sends them that dumps the whole object."""
    defaults = fields_of(package, member, name)
    kept = {*NO_CLIENT_SENDS, *GOOD[route], "max_new_tokens"}
    fields = {key: value for key, value in defaults.items() if key not in kept}
    if holder == "structured_outputs":
        fields["regex"] = "a"
    response = tiny.http.post(route, json=body_with(route, holder, fields))
    assert response.status_code == 200, response.text


@pytest.mark.parametrize(
    "fields",
    [
        {"repetition_detection": {"max_pattern_size": 3, "min_count": 2}},
        {"web_search_options": {}},
        {"kv_transfer_params": {"do_remote_decode": True}},
        {"verbosity": "low"},
        {"input_ids": [7]},
    ],
    ids=str,
)
def test_a_feature_that_is_asked_for_is_refused(tiny, fields):
    for route in (CHAT, "/invocations"):
        error = tiny.http.post(route, json=GOOD[CHAT] | fields).json()["error"]
        assert (error["code"], error["param"]) == (400, *fields)


def test_detokenize_can_skip_special_tokens(tiny):
    assert tiny.post("/detokenize", tokens=[1])["prompt"] == "<|im_start|>"
    assert tiny.post("/detokenize", tokens=[1], skip_special_tokens=True)["prompt"] == ""


@pytest.mark.parametrize("name", ["SamplingParams", "StructuredOutputsParams"])
def test_pythons_classes_have_vllms_fields_or_refuse_them(monkeypatch, name):
    monkeypatch.setattr(sys, "path", [str(ROOT / "python"), *sys.path])
    import sailfin

    ours = getattr(sailfin, name)
    defaults = {field.name: field.default for field in dataclasses.fields(ours)}
    for field, default in fields_of("vllm", "sampling_params.py", name).items():
        if field in defaults:
            assert defaults[field] == default
        else:
            with pytest.raises(TypeError, match=field):
                ours(**{field: FITS_NO_FIELD})
