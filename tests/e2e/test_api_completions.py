"""/v1/completions through the official client: prompts, replies, stops, logprobs and echo."""

import math

import pytest

ROUTE = "/v1/completions"
PROMPT = "The capital of France is"
COUNTING = "1, 2, 3, 4,"
FORCE = 100

# The official client marks this whole route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture
def complete(client, model):
    def call(prompt=PROMPT, max_tokens=4, temperature=0, **fields):
        # vLLM's own fields go in extra_body; on the wire it makes no difference.
        stream = fields.pop("stream", False)
        return client.completions.create(
            model=model,
            prompt=prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            stream=stream,
            extra_body=fields,
        )

    return call


def test_reply_has_openais_shape(complete, model, tokenizer):
    reply = complete()
    assert (reply.object, reply.model) == ("text_completion", model)
    assert reply.id.startswith("cmpl-") and reply.id != complete(max_tokens=1).id
    (choice,) = reply.choices
    assert choice.text.startswith(" Paris")
    assert (choice.index, choice.finish_reason, choice.logprobs) == (0, "length", None)
    length = len(tokenizer.encode(PROMPT).ids)
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (length, 4)
    assert usage.total_tokens == length + 4


def test_nulls_are_unset_and_max_tokens_defaults_to_16(server):
    names = "model max_tokens temperature top_p top_k n seed stop logprobs logit_bias stream echo"
    nulls = dict.fromkeys([*names.split(), "stream_options", "tools", "suffix"])
    reply = server.post(ROUTE, prompt=PROMPT, ignore_eos=True, a_field_nobody_knows=1, **nulls)
    assert reply["usage"]["completion_tokens"] == 16


def test_prompts_can_be_texts_or_ids_alone_or_in_lists(complete, tokenizer):
    texts = [PROMPT, COUNTING]
    ids = [tokenizer.encode(text).ids for text in texts]
    expected = [complete(text, max_tokens=2).choices[0].text for text in texts]
    assert expected[0] != expected[1]
    assert complete(ids[0], max_tokens=2).choices[0].text == expected[0]
    for prompts in (texts, ids):
        reply = complete(prompts, max_tokens=2)
        assert [(c.index, c.text) for c in reply.choices] == list(enumerate(expected))
        assert reply.usage.prompt_tokens == len(ids[0]) + len(ids[1])


def test_choices_are_numbered_prompt_by_prompt_and_prompts_count_once(complete, tokenizer):
    texts = [PROMPT, COUNTING]
    first, second = (tokenizer.encode(text).ids for text in texts)
    reply = complete(texts, max_tokens=1, n=2, temperature=1, return_token_ids=True)
    assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
    assert [choice.prompt_token_ids for choice in reply.choices] == [first, first, second, second]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(first + second), 4)


def test_stream_adds_up_to_the_whole_reply(complete, tokenizer):
    whole = complete(COUNTING, return_token_ids=True).choices[0]
    assert tokenizer.decode(whole.token_ids) == whole.text
    chunks = list(complete(COUNTING, return_token_ids=True, stream=True))
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.text for choice in choices) == whole.text
    assert [token for choice in choices for token in choice.token_ids] == whole.token_ids
    assert choices[0].prompt_token_ids == whole.prompt_token_ids
    assert [choice.finish_reason for choice in choices] == [None, None, None, "length"]
    assert len({(chunk.id, chunk.created) for chunk in chunks}) == 1
    assert all(chunk.usage is None for chunk in chunks)


def test_usage_comes_last_in_a_chunk_without_choices(complete):
    *chunks, last = complete(stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage.completion_tokens) == ([], 4)
    assert all(chunk.usage is None for chunk in chunks)


def test_continuous_usage_counts_up(complete):
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = complete(stream=True, stream_options=options)
    assert [chunk.usage.completion_tokens for chunk in chunks] == [1, 2, 3, 4, 4]


def test_usage_reports_the_cached_prefix(complete):
    prompt = list(range(3000, 3070))
    first, second = (complete(prompt, max_tokens=1).usage for _ in range(2))
    assert first.prompt_tokens_details.cached_tokens == 0
    assert second.prompt_tokens_details.cached_tokens == 64


@pytest.mark.parametrize(
    ("fields", "text", "finish_reason", "stop_reason"),
    [
        ({"stop": "d re"}, " re", "stop", "d re"),
        ({"stop": ["x", "d re"], "include_stop_str_in_output": True}, " red re", "stop", "d re"),
        ({"stop": ["a", "b", "c", "f", "red!"]}, " red red red", "length", None),
    ],
    ids=["across tokens", "included", "held text is released"],
)
@pytest.mark.known_fault
def test_stop_strings_never_leak(server, tokenizer, fields, text, finish_reason, stop_reason):
    (red,) = tokenizer.encode(" red").ids
    request = {"prompt": PROMPT, "max_tokens": 3, "logit_bias": {red: FORCE}, **fields}
    whole = server.post(ROUTE, **request)["choices"]
    streamed = [chunk["choices"][0] for chunk in server.stream(ROUTE, **request)]
    for choices in (whole, streamed):
        assert "".join(choice["text"] for choice in choices) == text
        assert choices[-1]["finish_reason"] == finish_reason
        assert choices[-1]["stop_reason"] == stop_reason


def test_stop_token_is_the_stop_reason(complete, tokenizer):
    (comma,) = tokenizer.encode(",").ids
    choice = complete(COUNTING, max_tokens=8, stop_token_ids=[comma]).choices[0]
    assert (choice.finish_reason, choice.stop_reason) == ("stop", comma)
    assert choice.text.startswith(" 5") and "6" not in choice.text


def test_end_of_text_yields_to_min_tokens_and_ignore_eos(complete, tokenizer):
    bias = {tokenizer.token_to_id("<|im_end|>"): FORCE}

    def outcome(**fields):
        reply = complete(logit_bias=bias, **fields)
        return reply.usage.completion_tokens, reply.choices[0].finish_reason

    assert outcome() == (1, "stop")
    assert outcome(min_tokens=2) == (3, "stop")
    assert outcome(ignore_eos=True) == (4, "length")


def test_special_tokens_are_skipped_unless_asked_for(complete, tokenizer):
    request = {"max_tokens": 1, "logit_bias": {tokenizer.token_to_id("<|im_start|>"): FORCE}}
    assert complete(**request).choices[0].text == ""
    assert complete(**request, skip_special_tokens=False).choices[0].text == "<|im_start|>"


@pytest.mark.parametrize("max_tokens", range(1, 7))
@pytest.mark.known_fault
def test_characters_cut_short_read_the_same_streamed_or_not(server, tokenizer, max_tokens):
    request = {"prompt": "🦀" * 6, "max_tokens": max_tokens, "temperature": 0}
    choice = server.post(ROUTE, **request, return_token_ids=True)["choices"][0]
    assert choice["finish_reason"] == "length"
    assert choice["text"] == tokenizer.decode(choice["token_ids"])
    assert choice["text"].startswith("🦀" if max_tokens >= 4 else ("🦀", "\ufffd"))
    chunks = server.stream(ROUTE, **request)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == choice["text"]


@pytest.mark.known_fault
def test_logprobs_are_raw_and_finite_however_sharp_the_sampling(complete):
    sharp = complete(temperature=0.02, top_k=1, logprobs=8).choices[0].logprobs
    plain = complete(logprobs=0).choices[0].logprobs
    assert [len(top) for top in sharp.top_logprobs] == [8] * 4
    assert all(math.isfinite(value) for top in sharp.top_logprobs for value in top.values())
    assert sharp.token_logprobs == pytest.approx(plain.token_logprobs, abs=1e-3)
    assert plain.top_logprobs[0] == {" Paris": plain.token_logprobs[0]}


def test_logprobs_list_a_forced_token_beside_the_likeliest(complete, tokenizer):
    lead_byte = tokenizer.token_to_id("é")  # The byte-level alphabet's name for 0xE9.
    request = {"max_tokens": 1, "logprobs": 1, "logit_bias": {lead_byte: FORCE}}
    logprobs = complete(**request).choices[0].logprobs
    assert logprobs.tokens == ["bytes:\\xe9"]
    assert set(logprobs.top_logprobs[0]) == {"bytes:\\xe9", " Paris"}
    by_id = complete(**request, return_tokens_as_token_ids=True).choices[0].logprobs
    assert by_id.tokens == [f"token_id:{lead_byte}"]


@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.known_fault
def test_echo_scores_the_prompt_as_lm_eval_expects(complete, tokenizer, max_tokens):
    text = PROMPT + " Paris"
    ids = tokenizer.encode(text).ids
    reply = complete([ids], max_tokens=max_tokens, echo=True, logprobs=1, seed=1234)
    choice, logprobs = reply.choices[0], reply.choices[0].logprobs
    assert (reply.usage.completion_tokens, choice.finish_reason) == (max_tokens, "length")
    assert len(logprobs.token_logprobs) == len(ids) + max_tokens
    assert logprobs.token_logprobs[0] is None and logprobs.top_logprobs[0] is None
    assert "".join(logprobs.tokens) == choice.text and choice.text.startswith(text)
    paris = len(ids) - 1
    assert logprobs.text_offset[paris] == len(PROMPT)
    assert logprobs.token_logprobs[paris] == max(logprobs.top_logprobs[paris].values())


def test_streamed_echo_comes_once(complete):
    whole = complete(echo=True, logprobs=0).choices[0]
    choices = [chunk.choices[0] for chunk in complete(echo=True, logprobs=0, stream=True)]
    assert "".join(choice.text for choice in choices) == whole.text
    assert whole.text.startswith(PROMPT + " Paris")
    offsets = [offset for choice in choices for offset in choice.logprobs.text_offset]
    assert offsets == whole.logprobs.text_offset


def test_truncation_keeps_the_end_of_the_prompt(server):
    def reply(prompt, **fields):
        request = {"max_tokens": 4, "temperature": 0, "echo": True, "return_token_ids": True}
        return server.post("/v1/completions", prompt=prompt, **request | fields)["choices"][0]

    assert reply("one two three four", truncate_prompt_tokens=2) == reply(" three four")
    assert reply(" three four", truncate_prompt_tokens=9) == reply(" three four")
    fitting = reply(list(range(100, 120)), truncate_prompt_tokens=-1, max_tokens=4090, stop=" ")
    assert fitting["prompt_token_ids"] == list(range(114, 120))
